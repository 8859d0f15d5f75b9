//! Draws each policy's results as SVG.

use std::ops::Range;

use plotters::prelude::*;

use super::waiting::Waits;
use super::{Figures, Outcome};

const POINTS: usize = 250;
/// Told apart also by the colour-blind.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
];

/// Allocation against demand. It shows the top of the range, where policies differ.
pub fn plot(outcomes: &[(String, Outcome)]) -> anyhow::Result<String> {
    let churn =
        outcomes.iter().any(|(_, outcome)| matches!(outcome.figures, Figures::Churn { .. }));
    let ends = || outcomes.iter().filter_map(|(_, outcome)| outcome.curve.last());
    let lowest = (ends().map(|end| end.1).fold(100.0, f64::min) - 8.0).max(0.0).floor();
    let (first, last) =
        (if churn { 100.0 } else { lowest }, ends().map(|end| end.0).fold(130.0, f64::max));
    let lines = outcomes.iter().map(|(name, outcome)| {
        let shown: Vec<_> =
            outcome.curve.iter().copied().filter(|&(x, y)| x >= first && y >= lowest).collect();
        (name, shown.iter().copied().step_by(shown.len().div_ceil(POINTS).max(1)).collect())
    });
    let whole = |value: &f64| format!("{value:.0}");
    let x = Axis { title: "Demand so far, % of all cards", range: first..last, label: &whole };
    let y = Axis { title: "Allocated, % of all cards", range: lowest..100.0, label: &whole };
    draw(x, y, lines, SeriesLabelPosition::LowerRight)
}

/// The mean wait against the size of a job.
pub fn plot_waits(outcomes: &[(String, Waits)]) -> anyhow::Result<String> {
    let points = |waits: &Waits| -> Vec<_> {
        waits.by_size.iter().map(|it| ((it.cards as f64).log2(), it.mean_wait_hours)).collect()
    };
    let all = outcomes.iter().flat_map(|(_, waits)| points(waits));
    let (right, top) = all.fold((1.0_f64, 0.1_f64), |most, (x, y)| (most.0.max(x), most.1.max(y)));
    let cards = |x: &f64| if x.fract() == 0.0 { format!("{:.0}", x.exp2()) } else { String::new() };
    let x = Axis { title: "Cards of a job", range: 0.0..right.ceil(), label: &cards };
    let y =
        Axis { title: "Mean wait, hours", range: 0.0..top * 1.05, label: &|y| format!("{y:.1}") };
    let lines = outcomes.iter().map(|(name, waits)| (name, points(waits)));
    draw(x, y, lines, SeriesLabelPosition::UpperLeft)
}

struct Axis<'a> {
    title: &'a str,
    range: Range<f64>,
    label: &'a dyn Fn(&f64) -> String,
}

fn draw<'a>(
    x: Axis,
    y: Axis,
    lines: impl Iterator<Item = (&'a String, Vec<(f64, f64)>)>,
    legend: SeriesLabelPosition,
) -> anyhow::Result<String> {
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, (760, 440)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut builder = ChartBuilder::on(&canvas);
        let mut chart = builder
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(52)
            .build_cartesian_2d(x.range, y.range)?;
        (chart.configure_mesh().light_line_style(WHITE).label_style(("sans-serif", 16)))
            .x_desc(x.title)
            .y_desc(y.title)
            .x_label_formatter(x.label)
            .y_label_formatter(y.label)
            .draw()?;
        for ((name, points), colour) in lines.zip(COLOURS.into_iter().cycle()) {
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(points, style))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        (chart.configure_series_labels().position(legend))
            .label_font(("sans-serif", 16))
            .background_style(WHITE)
            .border_style(BLACK)
            .draw()?;
        canvas.present()?;
    }
    Ok(svg)
}
