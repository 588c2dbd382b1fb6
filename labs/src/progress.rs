//! The line that shows a long run to be alive. Only a terminal gets it.

use std::fmt::Display;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::print::printable;

/// Shows `doing` and the time so far on standard error, until it is dropped. Print through its
/// `suspend`. Code in a worker calls [`crate::worker::progress`] instead.
pub fn spinner(doing: impl Display) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
    let spinner = ProgressBar::new_spinner()
        .with_style(style.expect("the template is valid"))
        .with_message(printable(doing))
        .with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(250));
    }
    spinner
}
