//! Paths, whose folders name users and projects wherever homes are kept.

use regex::Captures;

use crate::pattern;

/// Hides the folders of each absolute path in `text`, and the credentials in any URL.
pub fn in_text(text: &str) -> String {
    let text = pattern!(r"://[^/\s]+@").replace_all(text, "://redacted-user@");
    let path = pattern!(r#"(^|[\s=(\[,'"`]|[^/]:)((?:~[\w-]*)?/[\w.][^\s:,;'"`)\]]*)"#);
    let hide = |found: &Captures| {
        let path = found[2].trim_end_matches('.');
        format!("{}{}{}", &found[1], whole(path), &found[2][path.len()..])
    };
    let text = path.replace_all(&text, hide);
    pattern!(r"/(home|Users)/[^/\s:]+").replace_all(&text, "/$1/redacted-user").into()
}

/// Hides all of a path but the name of its file, unless it is one that every machine has.
pub fn whole(path: &str) -> String {
    let common = pattern!(
        r"^/(proc|sys|etc|lib(64)?|usr/(lib(64)?|bin|local/(lib|bin|cuda[\d.-]*)))(/|$)|^(/dev)?/[\w-]+/?$"
    );
    if !path.contains('/') || common.is_match(path) && !path.contains("..") {
        return path.into();
    }
    let file = pattern!(
        r"/[^/]+\.(jsonl?|csv|html|log|txt|out|xml|gz|png|jpe?g|cu|ptx|safetensors|so[\d.]*)$"
    );
    format!("redacted-folder{}", file.find(path).map_or("", |file| file.as_str()))
}
