//! An all-reduce's answer, worked out once for all the ranks on the host.
//!
//! Each element takes every rank's input. A GPU has the time to work that out on every rank, but on
//! a few cores the check would grow with the square of the rank count.

use std::collections::VecDeque;
use std::slice;
use std::sync::{Arc, Mutex, PoisonError};

use gpulab_kernels::collective::pattern::{Action, Pattern};

use super::Case;

/// A case, and the seed of its data.
type Round = (Case, u32);

/// The bytes of every slot, in words that align any element.
type Answer = Arc<Vec<u64>>;

/// One rank may prepare a round while another still checks the one before.
const KEPT: usize = 2;

#[derive(Default)]
pub(super) struct Answers(Mutex<VecDeque<(Round, Answer)>>);

impl Answers {
    /// Does what `pattern` would to a rank's output in `round`.
    ///
    /// # Safety
    /// As for [`Pattern::run`], in host memory.
    pub unsafe fn apply(&self, round: Round, pattern: Pattern) {
        let answer = self.of(round, pattern);
        let bytes = (pattern.elements * pattern.reduction.element.bytes()) as usize;
        let mut slots = (0..pattern.slots.into()).map(|slot: u64| {
            let [found, expected] =
                [pattern.at, answer.as_ptr() as u64].map(|first| first + slot * pattern.slot_bytes);
            // SAFETY: the caller vouches for the output. The answer has its layout, and is done.
            unsafe {
                let expected = slice::from_raw_parts(expected as *const u8, bytes);
                (slice::from_raw_parts_mut(found as *mut u8, bytes), expected)
            }
        });
        match pattern.action {
            Action::Poison => slots
                .flat_map(|(found, expected)| found.iter_mut().zip(expected))
                .for_each(|(found, expected)| *found = !expected),
            Action::Check if slots.all(|(found, expected)| found == expected) => {
                let elements = u64::from(pattern.slots) * pattern.elements;
                // SAFETY: the caller vouches for the counter, which is this rank's own.
                unsafe { *(pattern.right as *mut u64) += elements };
            }
            // Where any bit differs, the pattern knows which elements are wrong.
            // SAFETY: the caller vouches for it.
            _ => unsafe { pattern.run_on_host() },
        }
    }

    fn of(&self, round: Round, pattern: Pattern) -> Answer {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, answer)) = kept.iter().find(|(known, _)| *known == round) {
            return answer.clone();
        }
        kept.truncate(KEPT - 1);
        let mut words = vec![0; pattern.slots as usize * pattern.slot_bytes as usize / 8];
        // SAFETY: it has room for every slot, and a fill leaves the counter alone.
        unsafe {
            Pattern { at: words.as_mut_ptr() as u64, action: Action::Fill, ..pattern }.run_on_host()
        };
        let answer = Arc::new(words);
        kept.push_front((round, answer.clone()));
        answer
    }
}
