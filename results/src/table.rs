//! The look of every table: plain text, with figures aligned to the right.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};
use itertools::Itertools;
use textwrap::WordSplitter;

/// The columns that every table and finding fits in.
pub const WIDTH: usize = 100;
/// Words are wrapped no narrower than this to make room for figures.
const NARROWEST: usize = 24;
const GAP: usize = 2;

/// Lays out `rows` under `header`. The first `text_columns` columns hold words, the rest figures.
///
/// In a table that is too wide the words wrap, and figures that still do not fit go on in a table
/// below, beside the same words.
pub fn render(
    header: impl IntoIterator<Item = impl ToString>,
    rows: impl IntoIterator<Item = Vec<String>>,
    text_columns: usize,
) -> String {
    let header = header.into_iter().map(|cell| cell.to_string()).collect_vec();
    let lines = [header].into_iter().chain(rows).collect_vec();
    let all = (0..lines.iter().map(Vec::len).max().unwrap_or(0)).collect_vec();
    let table = |columns: &[usize]| of_columns(&lines, columns, text_columns);
    let widths = table(&all).column_max_content_widths();
    let least = |&column: &usize| match usize::from(widths[column]) {
        width if column < text_columns => GAP + width.min(NARROWEST),
        width => GAP + width,
    };

    let (labels, figures) = all.split_at(text_columns.max(1).min(all.len()));
    let mut bands = vec![labels.to_vec()];
    for column in figures {
        let band = bands.last_mut().expect("there is a band");
        if band.len() > labels.len()
            && band.iter().chain([column]).map(least).sum::<usize>() > WIDTH
        {
            bands.push([labels, &[*column]].concat());
        } else {
            band.push(*column);
        }
    }
    let draw = |band: &Vec<usize>| {
        let mut table = table(band);
        if band.iter().map(|&column| GAP + usize::from(widths[column])).sum::<usize>() > WIDTH {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH as u16);
        }
        table.trim_fmt()
    };
    bands.iter().map(draw).join("\n\n")
}

fn of_columns(lines: &[Vec<String>], columns: &[usize], text_columns: usize) -> Table {
    let pick =
        |line: &Vec<String>| columns.iter().filter_map(|&c| line.get(c).cloned()).collect_vec();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(pick(&lines[0]));
    table.add_rows(lines[1..].iter().map(pick));
    for (column, &index) in table.column_iter_mut().zip(columns) {
        column.set_padding((GAP as u16, 0));
        if index >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    table
}

/// Breaks `text` between words, and puts `indent` before each line but the first.
pub fn paragraph(text: &str, indent: &str) -> String {
    let options = textwrap::Options::new(WIDTH).subsequent_indent(indent).break_words(false);
    textwrap::fill(text, options.word_splitter(WordSplitter::NoHyphenation))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fits_wide_tables_and_loses_no_cell() {
        let figures = (1000..1030).map(|figure| format!("{figure}.5 us")).collect_vec();
        let words = (0..40).map(|word| format!("word{word}.")).collect_vec();
        for (label, figures) in [("a".into(), &figures[..]), (words.join(" "), &figures[..3])] {
            let row = [std::slice::from_ref(&label), figures].concat();
            let table = render(vec!["title"; row.len()], [row], 1);
            assert!(table.lines().all(|line| line.len() <= WIDTH), "{table}");
            let mut cells = label.split(' ').chain(figures.iter().map(String::as_str));
            assert!(cells.all(|cell| table.contains(cell)), "{table}");
        }
    }
}
