//! What each file records of its machine and its settings.

use gpulab_results::view::counted;
use itertools::Itertools;
use maud::{Markup, html};
use serde_json::{Map, Value};

use super::draw;
use super::figure::{Credit, Figure};
use super::run::{Run, text};

pub fn figures(runs: &[Run]) -> Vec<Figure> {
    runs.iter().enumerate().map(|(index, run)| figure(run, &runs[..index])).collect()
}

fn figure(run: &Run, earlier: &[Run]) -> Figure {
    let file = run.file;
    let facts = file.machine.as_object().into_iter().flatten();
    let facts = facts
        .filter(|(name, value)| *name != "command" && !value.is_null() && !text(value).is_empty());
    let fact = |name: &str, value: &Value| {
        let twin = earlier.iter().find(|run| run.file.machine[name] == *value);
        match (value, twin) {
            (Value::Array(parts), _) if name == "cuda" => {
                html! { (parts.iter().map(text).join(".")) }
            }
            (Value::Array(_), Some(twin)) => html! { "as in " (twin.file.name) },
            (Value::Array(items), None) => list(items),
            _ => html! { (text(value)) },
        }
    };
    let body =
        html! { dl { @for (name, value) in facts { dt { (name) } dd { (fact(name, value)) } } } };
    let about = [counted(file.results.len(), "row"), counted(file.findings.len(), "finding")];
    Figure::new(&file.name, body, Credit { about: about.into(), ..Credit::of(run, &[]) })
}

/// Like things, such as GPUs: what they share once, and a table of where they differ.
fn list(items: &[Value]) -> Markup {
    let objects: Option<Vec<&Map<_, _>>> = items.iter().map(Value::as_object).collect();
    let alike = |all: &Vec<&Map<_, _>>| all.iter().all(|it| it.keys().eq(all[0].keys()));
    let Some(objects) = objects.filter(|all| all.len() > 1 && alike(all)) else {
        return html! { (items.iter().map(text).join("; ")) };
    };
    let (shared, own): (Map<_, _>, Map<_, _>) = (objects[0].clone().into_iter())
        .partition(|(key, value)| objects.iter().all(|it| it[key] == *value));
    let line = |it: &&Map<String, Value>| own.keys().map(|key| text(&it[key])).collect();
    html! {
        (items.len()) @if !shared.is_empty() { ", each with " (text(&shared.into())) }
        @if !own.is_empty() { (draw::table(own.keys(), objects.iter().map(line), 0..0)) }
    }
}
