//! The SVG of `--plot`: latency against throughput, and latency by percentile.

use std::ops::Range;

use plotters::{coord::Shift, prelude::*};

use super::{
    baseline::Baseline,
    report::NANOSECONDS_PER_MS,
    results::{Point, Results},
};

const SIZE: (u32, u32) = (1200, 500);
const FONT: &str = "sans-serif";
/// Colour-blind readers can tell these apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(230, 159, 0),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];
/// The share of each panel's width that its legend has.
const LEGEND_SHARE: f64 = 0.3;

type Panel<'a> = DrawingArea<SVGBackend<'a>, Shift>;
/// A throughput or a number of nines, and a latency in milliseconds.
type Line = Vec<(f64, f64)>;

pub(super) fn draw(results: &Results, baseline: Option<&Baseline>) -> anyhow::Result<String> {
    let mut points = Vec::from_iter(&results.latency);
    points.sort_by_key(|point| point.offered_per_s);
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        page.fill(&WHITE)?;
        let (left, right) = page.split_horizontally(SIZE.0 / 2);
        let title = format!("Latency against throughput, {}-byte bodies", results.size);
        curve(&left.titled(&title, (FONT, 21))?, &points, baseline)?;
        percentiles(&right.titled("Latency by percentile", (FONT, 21))?, &points)?;
        page.present()?;
    }
    Ok(svg)
}

/// The largest x, and whole decades that hold every latency.
fn extent<'a>(lines: impl IntoIterator<Item = &'a Line>) -> (f64, Range<f64>) {
    let (mut right, mut low, mut high) = (1f64, f64::MAX, 0f64);
    for &(x, ms) in lines.into_iter().flatten() {
        (right, low, high) = (right.max(x), low.min(ms), high.max(ms));
    }
    let (low, high) = (
        low.max(0.001).log10().floor(),
        high.max(0.001).log10().floor() + 1.0,
    );
    (right, 10f64.powf(low)..10f64.powf(high))
}

/// Short enough for an axis.
fn label(value: f64) -> String {
    let trimmed = |value: f64| ((value * 1000.0).round() / 1000.0).to_string();
    match value {
        1e6.. => trimmed(value / 1e6) + "M",
        1e4.. => trimmed(value / 1e3) + "k",
        _ => trimmed(value),
    }
}

fn curve(panel: &Panel<'_>, points: &[&Point], baseline: Option<&Baseline>) -> anyhow::Result<()> {
    let line = |ms: fn(&Point) -> f64| {
        Line::from_iter(points.iter().map(|it| (it.consumed_per_s, ms(it))))
    };
    let mut lines = vec![
        ("p99.9", COLOURS[3].stroke_width(2), line(|it| it.p999_ms)),
        ("p99", COLOURS[2].stroke_width(2), line(|it| it.p99_ms)),
        ("p90", COLOURS[1].stroke_width(2), line(|it| it.p90_ms)),
        ("p50", COLOURS[0].stroke_width(2), line(|it| it.p50_ms)),
    ];
    let saturated = Line::from_iter(lines.iter().flat_map(|(.., line)| {
        line.iter()
            .zip(points)
            .filter(|(_, point)| point.saturated)
            .map(|(&at, _)| at)
    }));
    if let Some(baseline) = baseline.filter(|it| !it.latency.is_empty()) {
        let mut earlier = Vec::from_iter(&baseline.latency);
        earlier.sort_by(|a, b| a.consumed_per_s.total_cmp(&b.consumed_per_s));
        let (p99, p50) = (earlier.iter())
            .map(|it| {
                (
                    (it.consumed_per_s, it.p99_ms),
                    (it.consumed_per_s, it.p50_ms),
                )
            })
            .unzip();
        lines.push(("baseline p99", COLOURS[2].mix(0.35).stroke_width(2), p99));
        lines.push(("baseline p50", COLOURS[0].mix(0.35).stroke_width(2), p50));
    }

    let (right, latencies) = extent(lines.iter().map(|(.., line)| line));
    let mut chart = ChartBuilder::on(panel)
        .margin(12)
        .x_label_area_size(45)
        .y_label_area_size(65)
        .build_cartesian_2d(0.0..right / (1.0 - LEGEND_SHARE), latencies.log_scale())?;
    (chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, 16)))
    .x_labels(7)
    .x_label_formatter(&|&rate| label(rate))
    .y_label_formatter(&|&ms| label(ms))
    .x_desc("messages consumed a second")
    .y_desc("ms from due time to handler")
    .draw()?;
    for (name, stroke, line) in lines {
        chart.draw_series(line.iter().map(|&at| Circle::new(at, 3, stroke.filled())))?;
        (chart
            .draw_series(LineSeries::new(line, stroke))?
            .label(name))
        .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], stroke));
    }
    if !saturated.is_empty() {
        let marks = saturated.iter().map(|&at| Cross::new(at, 5, BLACK));
        (chart.draw_series(marks)?.label("saturated"))
            .legend(|(x, y)| Cross::new((x + 9, y), 5, BLACK));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::LowerRight)
        .label_font((FONT, 16));
    Ok(legend.background_style(WHITE).draw()?)
}

/// From the fastest message to the highest percentile that the samples resolve.
fn spectrum(point: &Point) -> Line {
    let most_nines = (point.histogram.len() as f64).log10().max(1.0);
    let steps = (0..)
        .map(|step| f64::from(step) / 20.0)
        .take_while(|&nines| nines <= most_nines);
    let ns = |nines: f64| point.histogram.value_at_quantile(1.0 - 10f64.powf(-nines));
    steps
        .map(|nines| (nines, ns(nines) as f64 / NANOSECONDS_PER_MS))
        .collect()
}

fn percentiles(panel: &Panel<'_>, points: &[&Point]) -> anyhow::Result<()> {
    // More lines than colours could not be told apart, so a long curve shows rates from end to end.
    let shown = points.len().min(COLOURS.len());
    let points =
        Vec::from_iter((0..shown).map(|it| points[it * (points.len() - 1) / (shown - 1).max(1)]));
    let lines = Vec::from_iter(points.iter().map(|point| spectrum(point)));
    let (most_nines, latencies) = extent(&lines);
    let right = most_nines / (1.0 - LEGEND_SHARE);
    let mut chart = ChartBuilder::on(panel)
        .margin(12)
        .x_label_area_size(45)
        .y_label_area_size(65)
        .build_cartesian_2d(0.0..right, latencies.log_scale())?;
    let percentile = |&nines: &f64| {
        if nines.fract() != 0.0 || nines > most_nines {
            return String::new();
        }
        let decimals = (nines as usize).saturating_sub(2);
        format!("{:.decimals$}%", 100.0 - 10f64.powf(2.0 - nines))
    };
    (chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, 16)))
    .x_labels(right as usize + 2)
    .x_label_formatter(&percentile)
    .y_label_formatter(&|&ms| label(ms))
    .x_desc("percentile")
    .y_desc("ms from due time to handler")
    .draw()?;
    for ((point, line), colour) in points.iter().zip(lines).zip(COLOURS) {
        let remark = if point.saturated { ", saturated" } else { "" };
        let (name, stroke) = (
            format!("{}/s{remark}", label(point.offered_per_s as f64)),
            colour.stroke_width(2),
        );
        (chart
            .draw_series(LineSeries::new(line, stroke))?
            .label(name))
        .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], stroke));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::LowerRight)
        .label_font((FONT, 16));
    Ok(legend.background_style(WHITE).draw()?)
}
