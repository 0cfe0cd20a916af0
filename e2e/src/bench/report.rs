//! The results, as tables in Markdown.

use parking_lot::Mutex;

use super::{Contender, Sample, Venue};

#[derive(Default)]
pub(super) struct Report {
    rows: Mutex<Vec<Row>>,
    remarks: Mutex<Vec<String>>,
}

/// Every run of one contender through one scenario.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) scenario: String,
    pub(super) contender: Contender,
    samples: Vec<Sample>,
}

/// The lowest, the median and the highest of several runs.
pub(super) struct Spread {
    low: f64,
    pub(super) median: f64,
    high: f64,
}

impl Report {
    pub(super) fn add<C: Venue>(&self, scenario: &str, contender: &Contender, sample: Sample) {
        let scenario = format!("{}: {scenario}", C::TITLE);
        let actions =
            Vec::from_iter(sample.actions.iter().map(|(it, count)| format!("{count} {it}")));
        let row = Row { scenario, contender: contender.clone(), samples: vec![sample] };
        eprintln!("{}\n    {}", row.line(), actions.join(", "));
        let mut rows = self.rows.lock();
        let is_same = |it: &&mut Row| it.scenario == row.scenario && it.contender == row.contender;
        if let Some(known) = rows.iter_mut().find(is_same) {
            return known.samples.extend(row.samples);
        }
        let last_of_scenario = rows.iter().rposition(|it| it.scenario == row.scenario);
        let place = last_of_scenario.map_or(rows.len(), |index| index + 1);
        rows.insert(place, row);
    }

    pub(super) fn remark(&self, text: String) {
        eprintln!("{text}");
        self.remarks.lock().push(text);
    }

    pub(super) fn rows(&self) -> Vec<Row> {
        self.rows.lock().clone()
    }

    pub(super) fn tables(&self) -> String {
        let mut text = String::from(
            "\n| Scenario | Who | Seconds | Cloud reads | Cloud writes | Kubernetes writes | CPU seconds \
             | Peak MiB of each process | Kubernetes' CPU seconds | The harness's CPU seconds |\n\
             |---|---|---|---|---|---|---|---|---|---|\n",
        );
        text.extend(self.rows.lock().iter().map(|row| row.line() + "\n"));
        text.extend(self.remarks.lock().iter().map(|remark| format!("\n{remark}\n")));
        text
    }
}

impl Row {
    pub(super) fn spread(&self, value: impl Fn(&Sample) -> Option<f64>) -> Option<Spread> {
        Spread::of(self.samples.iter().filter_map(value).collect())
    }

    fn line(&self) -> String {
        let cell = |decimals, value: &dyn Fn(&Sample) -> Option<f64>| {
            self.spread(value).map(|it| it.text(decimals)).unwrap_or_default()
        };
        let processes = self.samples.first().map_or(0, |it| it.peak_mebibytes.len());
        let peaks = (0..processes).map(|at| cell(0, &|it| Some(it.peak_mebibytes.get(at)?.1)));
        let cells = [
            cell(2, &|it| it.seconds),
            cell(0, &|it| Some(it.reads as f64)),
            cell(0, &|it| Some(it.writes as f64)),
            cell(0, &|it| Some(it.kubernetes_writes as f64)),
            cell(1, &|it| Some(it.cpu_seconds)),
            Vec::from_iter(peaks).join(", "),
            cell(1, &|it| Some(it.kubernetes_cpu_seconds)),
            cell(1, &|it| Some(it.harness_cpu_seconds)),
        ];
        format!("| {} | {} | {} |", self.scenario, self.contender, cells.join(" | "))
    }
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let middle = [values.len().checked_sub(1)? / 2, values.len() / 2];
        let median = f64::midpoint(values[middle[0]], values[middle[1]]);
        Some(Self { low: *values.first()?, median, high: *values.last()? })
    }

    fn text(&self, decimals: usize) -> String {
        let [low, median, high] =
            [self.low, self.median, self.high].map(|it| format!("{it:.decimals$}"));
        if low == high { median } else { format!("{median} ({low}–{high})") }
    }
}
