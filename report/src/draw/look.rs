//! How lines are told apart: by colour, by marker and by dash, and never by colour alone.

use maud::{Markup, html};

/// Okabe and Ito's colours for colour-blind readers, less yellow and black, and Tol's wine.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255"];
const GREYS: [&str; 3] = ["#111111", "#5f6670", "#8d949e"];

/// Enough for every algorithm of ours to have its own.
const MARKERS: [&str; 12] = [
    "M-3.3 0a3.3 3.3 0 1 0 6.6 0a3.3 3.3 0 1 0-6.6 0",
    "M-3-3h6v6h-6z",
    "M0-4.2 4 3H-4z",
    "M0-4.3 4.3 0 0 4.3-4.3 0z",
    "M0 4.2 4-3H-4z",
    "M-1.2-4h2.4v2.8H4v2.4H1.2V4h-2.4V1.2H-4v-2.4h2.8z",
    "M4.2 0-3 4V-4z",
    "M-4.2 0 3 4V-4z",
    "M-2-3.8 0-1.8 2-3.8 3.8-2 1.8 0 3.8 2 2 3.8 0 1.8-2 3.8-3.8 2-1.8 0-3.8-2z",
    "M0-5 1.3-1.6 4.8-1.5 2 .7 2.9 4 0 2.1-2.9 4-2 .7-4.8-1.5-1.3-1.6z",
    "M-3.6-3.6h7.2l-7.2 7.2h7.2z",
    "M-1.4-4.6h2.8v9.2h-2.8z",
];

#[derive(Clone, Copy, PartialEq)]
pub struct Look {
    pub colour: &'static str,
    pub marker: Option<usize>,
    /// The class in `marks.css` that gives its dashes.
    pub stroke: &'static str,
}

pub fn colour(index: usize) -> &'static str {
    COLOURS[index % COLOURS.len()]
}

impl Look {
    /// A limit that nothing should pass.
    pub const CEILING: Self = Self { colour: GREYS[2], marker: None, stroke: "ceiling" };

    /// A second limit, above the first.
    pub const FAR_CEILING: Self = Self { stroke: "far", ..Self::CEILING };

    pub fn nth(index: usize) -> Self {
        Self { colour: colour(index), marker: Some(index % MARKERS.len()), stroke: "solid" }
    }

    /// What ours are set against: grey, and dashed.
    pub fn baseline(index: usize) -> Self {
        Self { colour: GREYS[index % GREYS.len()], stroke: "dashed", ..Self::nth(index) }
    }

    /// The model's line for the same thing: dotted, with hollow markers.
    pub fn predicted(self) -> Self {
        Self { stroke: "dotted", ..self }
    }

    /// Markers alone.
    pub fn unjoined(self) -> Self {
        Self { stroke: "unjoined", ..self }
    }

    /// Markers on a faint line.
    pub fn ladder(self) -> Self {
        Self { stroke: "ladder", ..self }
    }

    pub(super) fn swatch(self) -> Markup {
        html! { svg class={ "swatch " (self.stroke) } color=(self.colour) width="30" height="12" {
            path.line d="M0 6H30" {}
            @if let Some(marker) = self.marker { use href={ "#m" (marker) } x="15" y="6" {} }
        } }
    }
}

/// The markers' shapes, which a page needs once.
pub fn markers() -> Markup {
    html! { svg.shapes aria-hidden="true" { defs {
        @for (index, shape) in MARKERS.iter().enumerate() { path id={ "m" (index) } d=(shape) {} }
    } } }
}
