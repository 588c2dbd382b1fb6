//! `--redact`: hosts, users, folders, addresses and UUIDs give way to aliases, wherever they sit.
//!
//! It holds for the whole process, so that no file or message can miss it. A name keeps one alias
//! throughout, so what was joined by a UUID or told apart by a host still is.

mod paths;
pub mod variables;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use itertools::Itertools;
use regex::Captures;
use serde_json::Value;

use crate::{Key, Row, host, pattern};

static REDACTOR: OnceLock<Mutex<Redactor>> = OnceLock::new();

/// Fields and variables whose values name hosts, perhaps with ports.
const NAMING_HOSTS: [&str; 10] = [
    "host",
    "hosts",
    "hostname",
    "address",
    "HOSTNAME",
    "MASTER_ADDR",
    "SLURMD_NODENAME",
    "NCCL_COMM_ID",
    "NCCL_HOSTID",
    "NCCL_RAS_ADDR",
];

/// Fields that hold only words of ours. A host may be called `h100`, and a GPU's model must stay.
const OUR_WORDS: [&str; 6] = ["model", "kind", "origin", "algorithm", "transport", "type"];

/// Fields that hold what the user typed, or a path. Anything in them that has a `/` is a path.
const TYPED: [&str; 4] = ["command", "settings", "path", "file"];

/// Names that hosts and users have, and that are words of our messages too. They identify nobody,
/// so outside the fields for hosts they go only where a domain or a port shows what they are.
const ORDINARY: &str = "a admin all an and as at auto base be box by chain check cloud cluster \
    compute container copy cpu cuda data default dev device dgx dma do docker doctor driver error \
    fail failed fast file for go gpu gpulab half head home host if in info is it job kernel lab \
    link linux local log login main master max me memory min model my nccl net new no node normal \
    not nvidia nvlink of ok old on one or out p2p peer rank report ring root run server slow so sum \
    switch system test the time to train tree two ubuntu up us user we work worker";

fn is_ordinary(name: &str) -> bool {
    name.len() == 1 || ORDINARY.split_whitespace().any(|word| word.eq_ignore_ascii_case(name))
}

/// Turns it on, for this machine's names and those that turn up later.
pub fn enable() {
    let mut redactor = Redactor::default();
    let named = NAMING_HOSTS.iter().filter_map(|name| std::env::var(name).ok());
    host().into_iter().chain(named).for_each(|host| redactor.learn(&host));
    let users = ["USER", "LOGNAME", "SUDO_USER"].into_iter().flat_map(std::env::var);
    let home = std::env::home_dir().and_then(|home| Some(home.file_name()?.to_str()?.into()));
    users.chain(home).for_each(|user| redactor.learn_user(&user));
    _ = REDACTOR.set(Mutex::new(redactor));
}

pub fn is_enabled() -> bool {
    REDACTOR.get().is_some()
}

/// Makes another host's name known, before any text that holds it is printed or saved.
pub fn note_host(name: &str) {
    redactor().iter_mut().for_each(|redactor| redactor.learn(name));
}

/// `text`, fit to be shown.
pub fn text(text: &str) -> Cow<'_, str> {
    redactor().map_or(text.into(), |mut redactor| redactor.text(text).into())
}

/// The name of a file, fit to be shown.
pub fn path(path: &str) -> String {
    redactor().map_or(path.into(), |mut redactor| redactor.text(&paths::whole(path)))
}

/// Redacts the parts of a result file.
pub(crate) fn run(
    machine: &mut Value,
    topology: &mut Value,
    rows: &mut [Row],
    mut texts: Vec<&mut String>,
) {
    let Some(mut redactor) = redactor() else { return };
    let environment = machine.get_mut("environment").and_then(Value::as_object_mut);
    for (name, value) in environment.into_iter().flatten() {
        let text = value.as_str().unwrap_or(variables::WITHHELD);
        if NAMING_HOSTS.contains(&&**name) && text != variables::WITHHELD {
            redactor.learn(text);
        }
        *value = variables::shared(name, text).into();
    }
    // A model repeats what it has read.
    rows.iter_mut()
        .filter(|it| it.lab == "train")
        .for_each(|it| _ = it.more.0.shift_remove(Key::Text.name()));
    // A name that is learned late in the first pass may have stood early.
    for _ in 0..2 {
        redactor.value("", false, machine);
        redactor.value("", false, topology);
        for row in &mut *rows {
            row.reason.iter_mut().for_each(|reason| *reason = redactor.text(reason));
            row.variant = redactor.text(&row.variant);
            row.more.0.iter_mut().for_each(|(key, value)| redactor.value(key, false, value));
        }
        texts.iter_mut().for_each(|text| **text = redactor.text(text));
    }
}

fn redactor() -> Option<MutexGuard<'static, Redactor>> {
    Some(REDACTOR.get()?.lock().unwrap_or_else(PoisonError::into_inner))
}

#[derive(Default)]
struct Redactor {
    /// Each host's number, by its first label.
    hosts: HashMap<String, usize>,
    users: HashSet<String>,
    /// The most words in any of those names, where `-` and `_` part words.
    most_words: usize,
    uuids: HashMap<String, usize>,
    addresses: HashMap<String, usize>,
}

impl Redactor {
    /// Learns the hosts in a list such as `node1.example.org:29500,node2`.
    fn learn(&mut self, names: &str) {
        for name in pattern!(r"([\w-]+)[\w.-]*(:\d+)?").captures_iter(names) {
            let label = &name[1];
            let is_alias = pattern!(r"^(redacted-|localhost$)").is_match(label);
            if !is_alias && label.contains(char::is_alphabetic) && label.len() < 64 {
                number(&mut self.hosts, label);
                self.most_words = self.most_words.max(label.split(['-', '_']).count());
            }
        }
    }

    fn learn_user(&mut self, name: &str) {
        if !is_ordinary(name) && name.contains(char::is_alphabetic) {
            self.users.insert(name.into());
            self.most_words = self.most_words.max(name.split(['-', '_', '.']).count());
        }
    }

    /// `typed` is whether the value lies within one of the [`TYPED`] fields.
    fn value(&mut self, key: &str, typed: bool, value: &mut Value) {
        let typed = typed || TYPED.contains(&key);
        match value {
            Value::String(text) if !OUR_WORDS.contains(&key) => {
                if NAMING_HOSTS.contains(&key) {
                    self.learn(text);
                    *text = self.without_names(text, true);
                } else if typed {
                    let option = pattern!(r"^--[\w-]+=").find(text).map_or(0, |it| it.end());
                    let (option, paths) = text.split_at(option);
                    *text = format!("{option}{}", paths.split(',').map(paths::whole).join(","));
                }
                *text = self.text(text);
            }
            Value::Array(values) => values.iter_mut().for_each(|it| self.value(key, typed, it)),
            Value::Object(map) => map.iter_mut().for_each(|(key, it)| self.value(key, typed, it)),
            _ => {}
        }
    }

    fn text(&mut self, text: &str) -> String {
        let in_a_log = pattern!(
            r"(?x)([\w.-]+)(?:
                :\d+:\d+\x20\[\d+\]             # the start of a message of NCCL's
              | <\d+>                           # a peer and its port
              | :\x20Test\x20(?:NCCL|CUDA|timeout)
              | \x20pid\x20\d+:
            )"
        );
        in_a_log.captures_iter(text).for_each(|found| self.learn(&found[1]));

        // nvidia-smi shortens none, and CUDA_VISIBLE_DEVICES may give only the start of one.
        let uuid = pattern!(
            r"(?i)\b(?:GPU|MIG)-([0-9a-f]{8})[0-9a-f-]*|([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
        );
        let text = uuid.replace_all(text, |found: &Captures| {
            let start = found.get(1).or(found.get(2)).map_or("", |start| start.as_str());
            let rest = found[0].split_once(start).map_or("", |(_, rest)| rest);
            let whole = format!("{start}{rest}").to_lowercase();
            format!("redacted-uuid-{}", number(&mut self.uuids, &whole))
        });
        let address = pattern!(r"\b\d{1,3}(\.\d{1,3}){3}\b|(?i)[0-9a-f]*(:[0-9a-f]*){2,7}");
        let text = address.replace_all(&text, |found: &Captures| {
            match found[0].parse::<std::net::IpAddr>() {
                // A Rust path such as `face::add` parses too, but has no digit.
                Ok(ip) if !ip.is_loopback() && found[0].contains(|c: char| c.is_ascii_digit()) => {
                    format!("redacted-address-{}", number(&mut self.addresses, &found[0]))
                }
                _ => found[0].into(),
            }
        });
        self.without_names(&paths::in_text(&text), false)
    }

    /// Replaces each host or user that stands as whole words, as in `logs/run_node-7.txt`, and a
    /// host's domain. `only_hosts` is whether the text is known to hold no other words.
    fn without_names(&self, text: &str, only_hosts: bool) -> String {
        let word = pattern!(r"redacted-[a-z]+(-\d+)?|[[:alnum:]]+");
        let as_host = pattern!(r"^(\.[a-z][\w-]*\.[a-z]|:\d|<\d|: Test | pid \d|, GPU )");
        let words: Vec<_> = word.find_iter(text).collect();
        let (mut clean, mut done) = (String::new(), 0);
        for (index, first) in words.iter().enumerate() {
            let alias = words[index..].iter().take(self.most_words).rev().find_map(|last| {
                let (name, rest) = (&text[first.start()..last.end()], &text[last.end()..]);
                if self.users.contains(name) {
                    return Some(("redacted-user".into(), last.end()));
                }
                let number = self.hosts.get(name)?;
                (only_hosts || !is_ordinary(name) || as_host.is_match(rest)).then_some(())?;
                let domain = pattern!(r"^(\.[\w-]+)*").find(rest).map_or("", |it| it.as_str());
                let ending = pattern!(r"\.(json|csv|html|log|txt|out|xml)$").find(domain);
                let end = last.end() + ending.map_or(domain.len(), |ending| ending.start());
                Some((format!("redacted-host-{number}"), end))
            });
            if let Some((alias, end)) = alias.filter(|_| first.start() >= done) {
                clean.extend([&text[done..first.start()], &alias]);
                done = end;
            }
        }
        clean + &text[done..]
    }
}

/// The number that stands for `name`, from 1 in the order of their first appearance.
fn number(known: &mut HashMap<String, usize>, name: &str) -> usize {
    let next = known.len() + 1;
    *known.entry(name.into()).or_insert(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaces_names_and_nothing_else() {
        let mut redactor = Redactor::default();
        redactor.learn("dgx-07.lab.example.org:29500,node1");
        redactor.learn_user("ada");
        let uuid = "GPU-8f6c1a2b-0c3d-4e5f-a6b7-c8d9e0f1a2b3";
        for (text, clean) in [
            ("on dgx-07.lab.example.org.", "on redacted-host-1."),
            ("logs/run_dgx-07.json, node1:80", "logs/run_redacted-host-1.json, redacted-host-2:80"),
            (&format!("{uuid},MIG-12345678"), "redacted-uuid-1,redacted-uuid-2"),
            (&uuid[4..].to_uppercase(), "redacted-uuid-1"),
            ("closed by peer far.away<5234>", "closed by peer redacted-host-3<5234>"),
            ("box: Test NCCL failure", "redacted-host-4: Test NCCL failure"),
            ("10.1.2.3<80> [fd00::1]:80", "redacted-address-1<80> [redacted-address-2]:80"),
            ("/home/ada/lib/libnccl.so.2", "redacted-folder/libnccl.so.2"),
            (
                "see /scratch/bob/a.json, in /u/bob.",
                "see redacted-folder/a.json, in redacted-folder.",
            ),
            (
                "ada-run.json from ftp://x:y@z/",
                "redacted-user-run.json from ftp://redacted-user@z/",
            ),
            (
                "gpu.lab.org, gpu:80: a gpu failed",
                "redacted-host-5, redacted-host-5:80: a gpu failed",
            ),
        ] {
            if text.starts_with("gpu") {
                redactor.learn("gpu,a,failed");
            }
            assert_eq!(redactor.text(text), clean);
            assert_eq!(redactor.text(clean), clean);
        }
        let harmless = "node10, dgx-070, GPU0->GPU1, 0000:3b:00.0, 580.178.04, 127.0.0.1, 08:45:10, \
                        9 GB/s, ddp/ring, /dev/shm, /usr/lib/libnccl.so.2, 3 / 4";
        assert_eq!(redactor.text(harmless), harmless);
    }
}
