//! From an opcode and its arguments to an [`Action`].

use Argument::{Address, One, Several};

use super::arithmetic::formula;
use super::program::{Access, Action, Meeting, Operand, Register, Space};
use super::types::Type;

/// What stands between two commas of an instruction.
pub enum Argument {
    One(Operand),
    /// `{a, b}` or `a|b`.
    Several(Vec<Operand>),
    /// `[base+offset]`.
    Address(Operand, u64),
}

impl Argument {
    fn operands(&self) -> Option<Vec<Operand>> {
        match self {
            One(operand) => Some(vec![*operand]),
            Several(operands) => Some(operands.clone()),
            Address(..) => None,
        }
    }

    fn operand(&self) -> Option<Operand> {
        if let One(operand) = *self { Some(operand) } else { None }
    }

    fn registers(&self) -> Option<Vec<Register>> {
        let register = |operand| if let Operand::Register(r) = operand { Some(r) } else { None };
        self.operands()?.into_iter().map(register).collect()
    }

    fn register(&self) -> Option<Register> {
        self.registers()?.first().copied()
    }

    /// Whether this is the mask of all lanes, the only one that we know.
    fn is_whole_warp(&self) -> bool {
        matches!(*self, One(Operand::Constant(mask)) if mask as u32 == u32::MAX)
    }
}

/// `None` for an instruction that we do not know.
pub fn decode(opcode: &str, arguments: &[Argument]) -> Option<Action> {
    let words: Vec<_> = opcode.split('.').collect();
    let compute = |to: &Argument, operands: Vec<Operand>, formula| {
        let from = std::array::from_fn(|at| *operands.get(at).unwrap_or(&Operand::Constant(0)));
        Some(Action::Compute { to: to.register()?, from, formula })
    };
    match (&words[..], arguments) {
        (["exit"], []) => Some(Action::Exit),
        (["trap"], []) => Some(Action::Trap),
        // A stream's kernels never overlap here, so a fence is all that `griddepcontrol` needs.
        (["fence" | "membar" | "griddepcontrol", ..], []) => Some(Action::Fence),
        // There is no cache to hint at.
        (["createpolicy", ..], [to]) => compute(to, Vec::new(), Box::new(|_| 0)),
        (["ld" | "st", ..], [access @ .., _]) if words.contains(&"L2::cache_hint") => {
            memory(&words, access)
        }
        (["ld" | "st" | "atom" | "red", ..], _) => memory(&words, arguments),
        (["bar" | "barrier" | "shfl" | "vote", ..], _) => {
            meeting(&words, arguments).map(Action::Meet)
        }
        (["mov", ty], [to @ Several(parts), One(from)]) => {
            let bits = Type::parse(ty)?.bits / parts.len() as u32;
            Some(Action::Split { to: to.registers()?, from: *from, bits })
        }
        (["mov", ty], [to, Several(parts)]) => {
            let bits = Type::parse(ty)?.bits / parts.len() as u32;
            let join = move |parts: [u64; 4]| {
                parts.iter().rfold(0, |above, part| above << bits | part & ((1 << bits) - 1))
            };
            compute(to, parts.clone(), Box::new(join))
        }
        (_, [to @ One(_), from @ ..]) => compute(
            to,
            from.iter().map(Argument::operand).collect::<Option<_>>()?,
            formula(&words)?,
        ),
        _ => None,
    }
}

fn memory(words: &[&str], arguments: &[Argument]) -> Option<Action> {
    let has = |word| words.contains(&word);
    let space = match () {
        () if has("shared") => Space::Shared,
        () if has("global") => Space::Global,
        () => Space::Generic,
    };
    let ty = Type::parse(words.last()?)?;
    let at = |base, offset| Access { space, base, offset, ty };
    let atomic = |old, at, with| {
        Some(Action::Atomic { old, at, with, formula: formula(words.last_chunk::<2>()?)? })
    };
    match (words[0], arguments) {
        ("ld", &[ref to, Address(base, offset)]) => {
            let polls = has("relaxed") || has("acquire") || has("volatile");
            Some(Action::Load { to: to.registers()?, at: at(base, offset), polls })
        }
        ("st", &[Address(base, offset), ref from]) => {
            Some(Action::Store { at: at(base, offset), from: from.operands()? })
        }
        ("red", &[Address(base, offset), One(with)]) => atomic(None, at(base, offset), with),
        ("atom", &[ref old, Address(base, offset), One(with)]) => {
            atomic(old.register(), at(base, offset), with)
        }
        _ => None,
    }
}

fn meeting(words: &[&str], arguments: &[Argument]) -> Option<Meeting> {
    Some(match (words, arguments) {
        (["bar" | "barrier", "sync"], [One(id), count @ ..]) => Meeting::Barrier {
            id: *id,
            count: count.first().and_then(Argument::operand),
            vote: None,
        },
        (["barrier", "red", "and", "pred"], &[ref all, One(id), One(count), One(vote)]) => {
            Meeting::Barrier { id, count: Some(count), vote: Some((all.register()?, vote)) }
        }
        (["bar", "warp", "sync"], [mask]) if mask.is_whole_warp() => Meeting::Warp,
        (["vote", "sync", "ballot", _], [to, One(vote), mask]) if mask.is_whole_warp() => {
            Meeting::Ballot { to: to.register()?, vote: *vote }
        }
        (
            ["shfl", "sync", mode, _],
            [to, One(value), One(lane), One(Operand::Constant(end)), mask],
        ) if mask.is_whole_warp() => {
            let source: fn(usize, usize) -> usize = match (*mode, end) {
                ("idx", 31) => |_, lane| lane,
                ("bfly", 31) => |own, lane| own ^ lane,
                ("down", 31) => |own, lanes| own + lanes,
                ("up", 0) => usize::wrapping_sub,
                _ => return None,
            };
            let (to, found) = (to.register()?, to.registers()?.get(1).copied());
            Meeting::Shuffle { to, found, value: *value, lane: *lane, source }
        }
        _ => return None,
    })
}
