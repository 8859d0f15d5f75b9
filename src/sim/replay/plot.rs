//! Draws what each policy has allocated as demand arrives.

use plotters::prelude::*;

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

/// Returns SVG. It shows the top of the range, where policies differ.
pub fn plot(outcomes: &[(String, Outcome)]) -> anyhow::Result<String> {
    let churn =
        outcomes.iter().any(|(_, outcome)| matches!(outcome.figures, Figures::Churn { .. }));
    let ends = || outcomes.iter().filter_map(|(_, outcome)| outcome.curve.last());
    let lowest = (ends().map(|end| end.1).fold(100.0, f64::min) - 8.0).max(0.0).floor();
    let (first, last) =
        (if churn { 100.0 } else { lowest }, ends().map(|end| end.0).fold(130.0, f64::max));
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, (760, 440)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut builder = ChartBuilder::on(&canvas);
        let mut chart = builder
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(52)
            .build_cartesian_2d(first..last, lowest..100.0)?;
        (chart.configure_mesh().light_line_style(WHITE).label_style(("sans-serif", 16)))
            .x_desc("Demand so far, % of all cards")
            .y_desc("Allocated, % of all cards")
            .x_label_formatter(&|x| format!("{x:.0}"))
            .y_label_formatter(&|y| format!("{y:.0}"))
            .draw()?;
        for ((name, outcome), colour) in outcomes.iter().zip(COLOURS.into_iter().cycle()) {
            let shown: Vec<_> =
                outcome.curve.iter().copied().filter(|&(x, y)| x >= first && y >= lowest).collect();
            let style = colour.stroke_width(2);
            let line = LineSeries::new(
                shown.iter().copied().step_by(shown.len().div_ceil(POINTS).max(1)),
                style,
            );
            chart
                .draw_series(line)?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::LowerRight)
            .label_font(("sans-serif", 16))
            .background_style(WHITE)
            .border_style(BLACK)
            .draw()?;
        canvas.present()?;
    }
    Ok(svg)
}
