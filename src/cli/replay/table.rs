//! A CSV file with a header, whose faults name their line and column.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

use crate::cli::input;

const MAX_MIB: usize = 256;
const MAX_COLUMNS: usize = 256;
/// How much of a cell a message repeats.
const LONGEST_QUOTE: usize = 60;

pub struct Table {
    name: String,
    text: String,
    delimiter: u8,
}

/// A line that is not blank.
pub struct Row<'a> {
    table: &'a Table,
    cells: StringRecord,
}

impl Table {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Ok(Self::new(input::name(path), input::read_text(path, MAX_MIB)?))
    }

    pub fn new(name: String, text: String) -> Self {
        // No column's name holds any of these, so the first one separates the columns.
        let delimiter = text.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
        Self { name, text, delimiter }
    }

    /// The header, and the rows below it, each with as many cells.
    pub fn rows(&self) -> anyhow::Result<(Row<'_>, impl Iterator<Item = anyhow::Result<Row<'_>>>)> {
        let mut reader = ReaderBuilder::new();
        reader.delimiter(self.delimiter).has_headers(false).flexible(true).trim(Trim::All);
        let mut rows = (reader.from_reader(self.text.as_bytes()).into_records())
            .filter(|cells| !cells.as_ref().is_ok_and(|cells| cells.iter().all(str::is_empty)))
            .map(|cells| anyhow::Ok(Row { table: self, cells: cells? }));
        let header = rows.next().with_context(|| format!("{} is empty", self.name))??;
        let width = header.cells.len();
        ensure!(width <= MAX_COLUMNS, header.fault(format!("it has over {MAX_COLUMNS} columns, the limit")));
        let mut rows = rows.peekable();
        ensure!(rows.peek().is_some(), "{} has no row below its header", self.name);
        let rows = rows.map(move |row| {
            let row = row?;
            let cells = row.cells.len();
            ensure!(cells == width, row.fault(format!("the header has {width} cells, and this row {cells}")));
            Ok(row)
        });
        Ok((header, rows))
    }
}

impl Row<'_> {
    /// Of a header: what `read` makes of each name. A column without a name has no meaning, and must be empty.
    pub fn columns<C: PartialEq>(
        &self,
        read: impl Fn(&str) -> Result<C, String>,
    ) -> anyhow::Result<Vec<Option<C>>> {
        let mut columns = Vec::new();
        for name in &self.cells {
            let fault = |cause| self.fault(format!("column {} {cause}", quoted(name)));
            let column = (!name.is_empty()).then(|| read(name)).transpose().map_err(fault)?;
            ensure!(column.is_none() || !columns.contains(&column), fault("repeats an earlier one".into()));
            columns.push(column);
        }
        Ok(columns)
    }

    /// Hands each cell that is not empty to `read`, whose error continues a sentence that starts with the cell.
    pub fn read<C>(
        &self,
        header: &Self,
        columns: &[Option<C>],
        mut read: impl FnMut(&C, &str) -> Result<(), String>,
    ) -> anyhow::Result<()> {
        for (index, cell) in self.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let outcome = match &columns[index] {
                None => Err("is in a column that has no name".to_owned()),
                Some(_) if cell.contains(['\n', '\r']) => {
                    Err("runs over several lines; close its quote".to_owned())
                }
                // Spreadsheets write semicolons where the comma is the decimal sign and the point groups digits.
                Some(_) if self.table.delimiter == b';' && may_group_thousands(cell) => {
                    Err("is ambiguous in a file with semicolons; drop the point, or add a 0 to a fraction"
                        .to_owned())
                }
                Some(column) => read(column, cell),
            };
            outcome.map_err(|cause| {
                let name = Some(header.cells[index].to_owned()).filter(|name| !name.is_empty());
                let column = name.unwrap_or_else(|| (index + 1).to_string());
                self.fault(format!("column {}: {} {cause}", column.escape_debug(), quoted(cell)))
            })?;
        }
        Ok(())
    }

    pub fn fault(&self, cause: impl AsRef<str>) -> anyhow::Error {
        // The reader places a row where the one before it ended, which is ahead of any empty lines between them.
        let Table { name, text, .. } = self.table;
        let position = self.cells.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[position..].trim_start_matches(['\r', '\n']).len();
        let line = text[..start].replace("\r\n", "\n").matches(['\r', '\n']).count() + 1;
        anyhow!("{name}:{line}: {}", cause.as_ref())
    }
}

/// Whether a text is like `1.087`.
fn may_group_thousands(text: &str) -> bool {
    text.split_once('.').is_some_and(|(before, after)| {
        matches!(before.parse(), Ok(1..1000_u16)) && after.len() == 3 && after.parse::<u16>().is_ok()
    })
}

fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(LONGEST_QUOTE)];
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
