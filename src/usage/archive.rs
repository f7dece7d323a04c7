//! The closed days, in a form that is small in memory and quick to sum.

use std::{collections::BTreeMap, ops::Range};

use jiff::civil::Date;
use rustc_hash::FxHashMap;

use super::rows::{Consumer, Figures, Kind, Table};
use crate::model::ResourceName;

/// How many days are kept, today among them.
pub const DAYS_KEPT: i32 = 400;

/// The first of the days that are kept.
pub fn oldest_kept(today: Date) -> Date {
    today.saturating_sub(jiff::Span::new().days(DAYS_KEPT - 1))
}

#[derive(Default)]
pub struct Archive {
    /// Each consumer's number. They count from 0.
    consumers: FxHashMap<Consumer, u32>,
    days: BTreeMap<Date, Vec<Cells>>,
}

/// The figures of one column that are not zero.
struct Cells {
    kind: Kind,
    resource: ResourceName,
    consumers: Box<[u32]>,
    seconds: Box<[f64]>,
}

impl Archive {
    /// Adds a day, or replaces it.
    pub fn insert(&mut self, table: &Table) {
        let number = |consumer| {
            let next = self.consumers.len() as u32;
            *self.consumers.entry(consumer).or_insert(next)
        };
        let numbers: Vec<u32> = table.consumers().map(number).collect();
        let columns = table.columns.iter().map(|column| {
            let (consumers, seconds): (Vec<u32>, Vec<f64>) =
                column.cells(&numbers).map(|(n, s)| (*n, s)).unzip();
            let (kind, resource) = (column.kind, column.resource.clone());
            Cells { kind, resource, consumers: consumers.into(), seconds: seconds.into() }
        });
        self.days.insert(table.day, columns.collect());
    }

    pub fn forget_before(&mut self, first: Date) {
        self.days = self.days.split_off(&first);
    }

    fn days(&self, range: &Range<Date>) -> impl Iterator<Item = (&Date, &Vec<Cells>)> {
        self.days.range(range.start..range.end.max(range.start))
    }

    /// Each consumer's sum over some days, each of which counts with its weight.
    pub fn by_consumer(
        &self,
        range: &Range<Date>,
        weight: impl Fn(Date) -> f64,
    ) -> Vec<(&Consumer, Figures)> {
        let mut sums = BTreeMap::new();
        for (day, columns) in self.days(range) {
            let weight = weight(*day);
            for cells in columns {
                let sum = sums
                    .entry((cells.kind, &cells.resource))
                    .or_insert_with(|| vec![0.0; self.consumers.len()]);
                for (&number, seconds) in cells.consumers.iter().zip(&cells.seconds) {
                    sum[number as usize] += weight * seconds;
                }
            }
        }
        let figures_of = |number: u32| {
            let mut figures = Figures::default();
            for ((kind, name), sum) in sums.iter().filter(|(_, sum)| sum[number as usize] > 0.0) {
                figures[*kind as usize].add(name, sum[number as usize]);
            }
            figures
        };
        let all = self.consumers.iter().map(|(consumer, &number)| (consumer, figures_of(number)));
        all.filter(|(_, figures)| figures.iter().any(|seconds| !seconds.is_empty())).collect()
    }

    /// Each day's sum over the consumers that are wanted.
    pub fn by_day(&self, range: &Range<Date>, is_wanted: impl Fn(&Consumer) -> bool) -> Vec<(Date, Figures)> {
        let mut wanted = vec![false; self.consumers.len()];
        self.consumers.iter().for_each(|(consumer, &number)| wanted[number as usize] = is_wanted(consumer));
        let of_day = |(day, columns): (&Date, &Vec<Cells>)| {
            let mut figures = Figures::default();
            for cells in columns {
                let counted =
                    cells.consumers.iter().zip(&cells.seconds).filter(|(it, _)| wanted[**it as usize]);
                figures[cells.kind as usize].add(&cells.resource, counted.map(|(_, seconds)| seconds).sum());
            }
            (*day, figures)
        };
        self.days(range).map(of_day).collect()
    }
}
