//! The frame around every figure: its title, its numbers' source, and how to get them again.

use gpulab_results::{Row, Source};
use itertools::Itertools;
use maud::{Markup, Render, html};

use super::run::{Run, is_untimed};

pub struct Figure {
    title: String,
    notes: Vec<String>,
    body: Markup,
    numbers: Option<Markup>,
    credits: Vec<Credit>,
    half: bool,
}

/// Where some of a figure's numbers came from.
pub struct Credit {
    /// Each source, with what it means here.
    pub sources: Vec<(Source, String)>,
    /// The machine, the file and the like.
    pub about: Vec<String>,
    pub command: Option<String>,
}

impl Credit {
    pub fn new(source: Source, meaning: impl ToString, command: Option<String>) -> Self {
        Self { sources: vec![(source, meaning.to_string())], about: Vec::new(), command }
    }

    pub fn of(run: &Run, rows: &[&Row]) -> Self {
        let sources = rows.iter().map(|row| row.source).unique().collect_vec();
        // A host run may share its file with the machine that the model was asked about.
        let hardware = run.hardware().filter(|_| sources != [Source::Host]);
        let meaning = |source| match source {
            Source::SharedGpu if rows.iter().any(|row| is_untimed(row)) => {
                "processes took turns on a GPU, so this shows correctness only, and not speed"
            }
            _ => meaning(source),
        };
        Self {
            sources: sources.into_iter().map(|source| (source, meaning(source).into())).collect(),
            about: [hardware, run.launch(), Some(format!("from {}", run.file.name))]
                .into_iter()
                .flatten()
                .collect(),
            command: run.command.clone(),
        }
    }
}

fn meaning(source: Source) -> &'static str {
    match source {
        Source::Gpu => "measured, with a GPU to each rank",
        Source::SharedGpu => "measured with ranks sharing a GPU, which tests kernels and not links",
        Source::Host => "measured on the CPU",
        Source::Model => "worked out, not measured",
        Source::Imported => "read from another tool's output",
    }
}

pub fn badge(source: Source) -> Markup {
    html! { span class={ "badge " (source) } { (source) } }
}

impl Figure {
    pub fn new(title: impl ToString, body: Markup, credit: Credit) -> Self {
        let (title, credits) = (title.to_string(), vec![credit]);
        Self { title, notes: Vec::new(), body, numbers: None, credits, half: false }
    }

    /// Adds sentences under the title.
    pub fn noting(mut self, notes: impl IntoIterator<Item = impl ToString>) -> Self {
        self.notes.extend(notes.into_iter().map(|note| note.to_string()));
        self
    }

    /// Adds more sources. Those of one command stand together.
    pub fn crediting(mut self, credits: impl IntoIterator<Item = Credit>) -> Self {
        for credit in credits {
            let twin = |it: &&mut Credit| {
                it.command == credit.command
                    && (credit.about.is_empty() || it.about == credit.about)
            };
            match self.credits.iter_mut().find(twin) {
                Some(twin) => twin.sources.extend(credit.sources),
                None => self.credits.push(credit),
            }
        }
        self
    }

    /// Adds a table that opens on request.
    pub fn with_numbers(self, table: Markup) -> Self {
        Self { numbers: Some(table), ..self }
    }

    /// Lets it stand beside another.
    pub fn half(self, half: bool) -> Self {
        Self { half, ..self }
    }
}

impl Render for Figure {
    fn render(&self) -> Markup {
        let sources = self.credits.iter().flat_map(|credit| &credit.sources);
        html! {
            figure.half[self.half] {
                header {
                    h3 { (self.title) }
                    @for source in sources.map(|&(source, _)| source).unique() { (badge(source)) }
                }
                @if !self.notes.is_empty() { p.note { (self.notes.join(" ")) } }
                (self.body)
                @if let Some(table) = &self.numbers { details { summary { "The numbers" } (table) } }
                figcaption { @for credit in &self.credits { (credit) } }
            }
        }
    }
}

impl Render for Credit {
    fn render(&self) -> Markup {
        let sources =
            self.sources.iter().map(|(source, meaning)| html! { (badge(*source)) " " (meaning) });
        let parts = sources.chain(self.about.iter().map(Render::render));
        html! {
            p { @for (index, part) in parts.enumerate() { @if index > 0 { " · " } (part) } }
            @match &self.command {
                Some(command) => code { (command) },
                None => p { "The file does not record its command." },
            }
        }
    }
}
