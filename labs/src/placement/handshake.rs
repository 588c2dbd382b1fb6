//! What the processes of a job must agree on.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Result, ensure};
use gpulab_kernels::collective as kernels;
use itertools::Itertools;

use crate::placement::nccl;

/// Values by name. Every version of gpulab can read another's.
pub type Handshake = BTreeMap<String, String>;

/// The options that may differ from one process to the next.
const OWN: [&str; 7] =
    ["--rank", "--local-rank", "--address", "--devices", "--nccl", "--json", "--csv"];
/// NCCL hangs, or computes nonsense, if its ranks differ in these.
const NCCL_VARIABLES: [&str; 4] =
    ["NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE", "NCCL_WIN_ENABLE"];

/// This process's.
pub fn own(nccl_version: String) -> Handshake {
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let ptx = [kernels::FLOAT, kernels::ANY, kernels::PATTERN].map(|ptx| ptx.text);
    let build = BuildHasherDefault::<DefaultHasher>::new().hash_one(ptx) as u32;
    let mut settings = of_arguments(arguments);
    settings.insert(
        "gpulab's version".into(),
        format!("{} (kernels {build:08x})", env!("CARGO_PKG_VERSION")),
    );
    settings.insert("NCCL's version".into(), nccl_version);
    settings.extend(
        NCCL_VARIABLES.iter().filter_map(|&name| Some((name.into(), nccl::configured(name)?))),
    );
    settings
}

/// Each option with the words that follow it.
pub(super) fn of_arguments(arguments: impl Iterator<Item = String>) -> Handshake {
    let (mut settings, mut name) = (BTreeMap::<_, Vec<_>>::new(), String::from("the command"));
    for word in arguments.filter(|word| word != "-v" && word != "--verbose") {
        let is_option = word.starts_with('-') && word.contains(char::is_alphabetic);
        let value = match word.split_once('=') {
            _ if !is_option => Some(word),
            Some((option, value)) => {
                name = option.into();
                Some(value.into())
            }
            None => {
                name = word;
                None
            }
        };
        if OWN.contains(&name.as_str()) {
            // Each takes one word, so any that follow belong to the command.
            name = if value.is_some() { "the command".into() } else { name };
        } else {
            settings.entry(name.clone()).or_default().extend(value);
        }
    }
    settings.into_iter().map(|(name, words)| (name, words.join(" "))).collect()
}

/// Fails, saying on what, unless every rank has rank 0's settings.
pub fn agree(all: &[Handshake]) -> Result<()> {
    let difference = |name: &String| {
        let rank = all.iter().position(|settings| settings.get(name) != all[0].get(name))?;
        let [first, other] = [0, rank].map(|rank| match all[rank].get(name) {
            Some(value) if value.is_empty() => "has it".into(),
            Some(value) => format!("has `{value}`"),
            None => "lacks it".into(),
        });
        Some(format!("{name} (rank 0 {first}, and rank {rank} {other})"))
    };
    let differences =
        all.iter().flat_map(Handshake::keys).unique().filter_map(difference).join(", and on ");
    ensure!(differences.is_empty(), "the processes disagree on {differences}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn says_on_what_the_processes_disagree() {
        let settings = |line: &str| of_arguments(line.split(' ').map(String::from));
        let agree =
            |lines: &[&str]| super::agree(&Vec::from_iter(lines.iter().map(|line| settings(line))));
        agree(&[
            "c all -r -1 --algo=ring --rank 0 --json -",
            "-v --rank 1 c all --algo ring -r -1",
        ])
        .unwrap();
        assert_eq!(
            agree(&["c all -e 1M", "c all -e 1M", "c all -e 2M --tune"]).unwrap_err().to_string(),
            "the processes disagree on -e (rank 0 has `1M`, and rank 2 has `2M`), \
         and on --tune (rank 0 lacks it, and rank 2 has it)"
        );
        let mut newer = own("2.30.7".into());
        newer.insert("gpulab's version".into(), "9.0.0".into());
        let error = super::agree(&[own("2.30.7".into()), newer]).unwrap_err().to_string();
        assert!(
            error.contains("gpulab's version") && error.contains("rank 1 has `9.0.0`"),
            "{error}"
        );
    }
}
