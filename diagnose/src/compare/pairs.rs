//! Finding each row's counterpart in the other run.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::LazyLock;

use gpulab_results::Row;
use gpulab_results::copies::{Case, Scope, Sweep};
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

/// The labs' own fields that say what was measured, rather than how it went.
pub fn identity(row: &Row) -> impl Iterator<Item = (&'static str, &Value)> {
    let fields: &[&str] = match (&*row.lab, &*row.case) {
        ("collective", _) => &["nodes", "type", "op", "root", "in_place"],
        ("train", "bucket") => &["nodes", "bucket_bytes"],
        ("train", "contention") => &["nodes", "blocks"],
        ("train", _) => &["nodes", "step", "rank"],
        ("accuracy", _) => &["from"],
        ("compare", _) => &["of"],
        _ => &[],
    };
    let fields = fields.iter().filter_map(|&field| Some((field, row.more.get(field)?)));
    // A run in one process does not say that it had one node.
    let fields = fields.filter(|&(field, value)| field != "nodes" || value != 1);
    static REGISTERED: LazyLock<Value> = LazyLock::new(|| "registered".into());
    fields.chain(row.is_registered().then(|| ("buffers", &*REGISTERED)))
}

type Name<'a> = (&'a str, &'a str, &'a str, Vec<(&'static str, &'a Value)>);

fn name(row: &Row) -> Name<'_> {
    (&row.lab, &row.case, &row.variant, identity(row).collect())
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
