//! Finding each row's counterpart in the other run.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use gpulab_results::copies::{Case, Scope, Sweep};
use gpulab_results::{Key, Row};
use serde_json::Value;

/// A measurement, as each run has it.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub old: Option<&'a Row>,
    pub new: Option<&'a Row>,
}

impl<'a> Pair<'a> {
    /// A row that says what was measured.
    pub fn row(self) -> &'a Row {
        self.new.or(self.old).expect("a pair has a row")
    }
}

type Name<'a> = (&'a str, &'a str, &'a str, Vec<(Key, &'a Value)>);

fn name(row: &Row) -> Name<'_> {
    (&row.lab, &row.case, &row.variant, row.identity().collect())
}

/// What a row has in common with its counterpart on any machine. A copy's size is chosen to suit
/// its link, so a slow link's row has another. Nor does a copy between two ends care how many other
/// ranks there are.
pub fn loose_key<'a>() -> impl Fn(&'a Row) -> (Name<'a>, Option<u64>, Option<usize>) {
    let copies: HashMap<_, _> = Case::all().into_iter().map(|c| (c.name.clone(), c)).collect();
    move |row| {
        let copy = copies.get(&row.case);
        let is_figure = row.case == "optimizer-memory";
        let is_chosen = copy.is_some_and(|case| case.sweep != Some(Sweep::Bytes));
        let bytes = row.bytes.filter(|_| !is_figure && !is_chosen);
        let all_take_part = |case: &Case| matches!(case.scope, Scope::Fan | Scope::Node);
        (name(row), bytes, row.ranks.filter(|_| copy.is_none_or(all_take_part)))
    }
}

/// Pairs the rows, in the old run's order and then the new one's. Rows that nothing tells apart,
/// such as those of two runs in one log, pair in turn.
///
/// Rows of different sources pair only if neither has a better match. The caller must refuse them.
pub fn pair<'a>(old: &'a [Row], new: &'a [Row]) -> Vec<Pair<'a>> {
    let loosely = loose_key();
    let mut pairs: Vec<_> = old.iter().map(|row| Pair { old: Some(row), new: None }).collect();
    let mut left: Vec<_> = new.iter().collect();
    match_by(&mut pairs, &mut left, |row| (name(row), row.bytes, row.ranks, row.source));
    match_by(&mut pairs, &mut left, |row| (loosely(row), row.source));
    match_by(&mut pairs, &mut left, &loosely);
    pairs.extend(left.into_iter().map(|row| Pair { old: None, new: Some(row) }));
    pairs
}

/// Moves rows from `left` to the open pairs that have the same key.
fn match_by<'a, K: Eq + Hash>(
    pairs: &mut [Pair<'a>],
    left: &mut Vec<&'a Row>,
    key: impl Fn(&'a Row) -> K,
) {
    let mut open: HashMap<K, VecDeque<&mut Pair>> = HashMap::new();
    for pair in pairs.iter_mut().filter(|pair| pair.new.is_none()) {
        open.entry(key(pair.row())).or_default().push_back(pair);
    }
    left.retain(|&row| {
        let pair = open.get_mut(&key(row)).and_then(VecDeque::pop_front);
        pair.map(|pair| pair.new = Some(row)).is_none()
    });
}
