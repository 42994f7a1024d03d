//! A table of results, as Markdown that also reads well in a terminal.

use std::fmt;

/// Columns that are empty in every row are left out.
#[derive(Debug)]
pub struct Table {
    title: String,
    /// The first is the heading.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: impl Into<String>, columns: &[&str]) -> Self {
        Self {
            title: title.into(),
            rows: vec![columns.iter().map(ToString::to_string).collect()],
        }
    }

    pub fn push(&mut self, cells: &[&dyn fmt::Display]) {
        assert_eq!(cells.len(), self.rows[0].len(), "a row must fill the table");
        self.rows
            .push(cells.iter().map(ToString::to_string).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// The number and the width of each column that is shown.
    fn layout(&self) -> Vec<(usize, usize)> {
        let widths = |column: usize| self.rows.iter().map(move |row| row[column].chars().count());
        (0..self.rows[0].len())
            .filter(|&column| widths(column).skip(1).any(|width| width > 0))
            .map(|column| (column, widths(column).max().unwrap_or(0)))
            .collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "### {}\n", self.title)?;
        let layout = self.layout();
        for (number, row) in self.rows.iter().enumerate() {
            for &(column, width) in &layout {
                write!(f, "| {:width$} ", row[column])?;
            }
            writeln!(f, "|")?;
            if number == 0 {
                for &(_, width) in &layout {
                    write!(f, "|{}", "-".repeat(width + 2))?;
                }
                writeln!(f, "|")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_empty_ones_are_left_out() {
        let mut table = Table::new("Title", &["A", "Unused", "Rounds"]);
        table.push(&[&1234, &"", &"≥ 1"]);
        table.push(&[&"b", &"", &""]);
        let expected = "### Title\n\n\
            | A    | Rounds |\n\
            |------|--------|\n\
            | 1234 | ≥ 1    |\n\
            | b    |        |\n";
        assert_eq!(table.to_string(), expected);
    }
}
