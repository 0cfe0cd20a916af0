//! One bar for each timed scenario and contender, as SVG.

use super::{Contender, report::Row};

const LABELS: f64 = 250.0;
const LONGEST_BAR: f64 = 330.0;
const LINE: f64 = 18.0;

/// Each scenario has a scale of its own, since their times differ a hundredfold.
pub(super) fn draw(rows: &[Row]) -> String {
    let (mut shapes, mut y) = (String::new(), LINE * 2.5);
    for scenario in rows.chunk_by(|one, other| one.scenario == other.scenario) {
        let timed =
            scenario.iter().filter_map(|row| Some((row, row.spread(|it| it.seconds)?.median)));
        let timed: Vec<_> = timed.collect();
        let [(first, _), _, ..] = timed.as_slice() else { continue };
        let longest = timed.iter().map(|(_, seconds)| *seconds).fold(0.0, f64::max);
        shapes += &label(10.0, y, &first.scenario);
        for (row, seconds) in timed {
            let width = (LONGEST_BAR * seconds / longest).max(1.0);
            let colour = if row.contender == Contender::Hawser { "#0b6bcb" } else { "#a3aab3" };
            shapes += &format!(
                "<rect x=\"{LABELS}\" y=\"{}\" width=\"{width:.0}\" height=\"14\" fill=\"{colour}\"/>\n",
                y - 11.0
            );
            shapes +=
                &label(LABELS + width + 6.0, y, &format!("{seconds:.2} s  {}", row.contender));
            y += LINE;
        }
        y += LINE / 2.0;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"750\" height=\"{y}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}{shapes}</svg>\n",
        label(
            10.0,
            LINE,
            "Median time, on a scale of its own for each scenario. Shorter is better."
        )
    )
}

fn label(x: f64, y: f64, text: &str) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y}\">{text}</text>\n")
}
