//! Where the threads of one communicator leave values for each other.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::lock;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Board {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug)]
struct State {
    /// How many times each rank has come.
    arrivals: Vec<usize>,
    /// The ranks' values in even turns and in odd ones. None can be two turns ahead of another.
    values: [Vec<Vec<u8>>; 2],
    aborted: bool,
}

impl Board {
    pub fn new(ranks: usize) -> Self {
        let values = [(); 2].map(|()| vec![Vec::new(); ranks]);
        let state = State { arrivals: vec![0; ranks], values, aborted: false }.into();
        Self { state, changed: Condvar::new() }
    }

    pub fn all_gather(&self, rank: usize, own: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        let mut state = lock(&self.state);
        state.arrivals[rank] += 1;
        let turn = state.arrivals[rank];
        state.values[turn % 2][rank] = own.into();
        let late = |state: &State| state.arrivals.iter().position(|&count| count < turn);
        if late(&state).is_none() {
            self.changed.notify_all();
        }
        let (state, _) = self
            .changed
            .wait_timeout_while(state, timeout, |state| late(state).is_some() && !state.aborted)
            .unwrap_or_else(PoisonError::into_inner);
        match late(&state) {
            None => Ok(state.values[turn % 2].clone()),
            Some(_) if state.aborted => Err(Error::Abandoned),
            Some(late) => Err(Error::Timeout(format!(
                "rank {rank} waited {timeout:?} for rank {late}'s thread"
            ))),
        }
    }

    pub fn abort(&self) {
        lock(&self.state).aborted = true;
        self.changed.notify_all();
    }

    pub fn health(&self) -> Result<()> {
        if lock(&self.state).aborted { Err(Error::Abandoned) } else { Ok(()) }
    }
}
