//! One SVG for a workload, with a panel for each case.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::results::{Case, Metric, Sheet};
use crate::roster::Client;
use crate::tables::number;

const PANEL: (u32, u32) = (520, 320);
const FONT: &str = "sans-serif";

type Panel<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Latency by percentile or throughput bars, whichever the sheet has figures for.
pub(super) fn draw(sheet: &Sheet) -> Result<Option<String>> {
    let has_rate = |case: &&Case| {
        let mut standings = case.standings.iter();
        standings.any(|standing| standing.spread(Metric::MessagesPerSecond).is_some())
    };
    let has_curve = |case: &&Case| {
        case.standings
            .iter()
            .any(|standing| !standing.curve.is_empty())
    };
    let cases = sheet
        .cases
        .iter()
        .filter(|case| has_rate(case) || has_curve(case));
    let cases: Vec<_> = cases.collect();
    if cases.is_empty() {
        return Ok(None);
    }
    let (rows, columns) = (cases.len().div_ceil(2), cases.len().min(2));
    let mut svg = String::new();
    {
        let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (case, panel) in cases.iter().zip(page.split_evenly((rows, columns))) {
            let panel = panel.titled(&format!("{}, {}", sheet.workload, case.name), (FONT, 19))?;
            if has_curve(case) {
                curves(case, &panel)?
            } else {
                bars(case, &panel)?
            }
        }
        page.present()?;
    }
    Ok(Some(svg))
}

/// A hue for each client, from a palette that colour-blind readers can tell apart.
fn colour(contestant: &str) -> RGBAColor {
    let hue = match (Client::of(contestant), contestant) {
        (_, "ringpull-inline") => return RGBColor(86, 180, 233).into(),
        (_, "ringpull-spin") => return RGBColor(230, 159, 0).into(),
        (_, "ringpull-stream" | "ringpull-local") => return BLACK.into(),
        (Some(Client::Ringpull), _) => RGBColor(0, 114, 178),
        (Some(Client::Java), _) => RGBColor(213, 94, 0),
        (Some(Client::Go), _) => RGBColor(0, 158, 115),
        (Some(Client::Rust), _) => RGBColor(204, 121, 167),
        _ => RGBColor(110, 110, 110),
    };
    let is_variant = contestant.contains('-');
    hue.mix(if is_variant { 0.45 } else { 1.0 })
}

fn bars(case: &Case, panel: &Panel<'_>) -> Result<()> {
    let spreads = case
        .standings
        .iter()
        .map(|standing| standing.spread(Metric::MessagesPerSecond));
    let widest = spreads
        .clone()
        .flatten()
        .map(|spread| spread.max)
        .fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(panel)
        .margin(10)
        .margin_left(145)
        .x_label_area_size(40)
        .build_cartesian_2d(0.0..widest * 1.15, -(case.standings.len() as f64)..0.0)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .label_style((FONT, 15))
        .x_labels(5)
        .x_label_formatter(&|&rate| number(rate))
        .x_desc("messages/s: median and range")
        .draw()?;
    let area = chart.plotting_area();
    let label = |text: String, at, side, shift| {
        let style = TextStyle::from((FONT, 15)).pos(Pos::new(side, VPos::Center));
        let (x, y) = area.map_coordinate(&at);
        let (left, top) = panel.get_base_pixel();
        panel.draw_text(&text, &style, (x - left + shift, y - top))
    };
    for (index, (standing, spread)) in case.standings.iter().zip(spreads).enumerate() {
        let y = -0.5 - index as f64;
        label(standing.contestant.clone(), (0.0, y), HPos::Right, -6)?;
        let Some(spread) = spread else {
            label("failed".into(), (0.0, y), HPos::Left, 6)?;
            continue;
        };
        let fill = colour(&standing.contestant).filled();
        area.draw(&Rectangle::new(
            [(0.0, y - 0.35), (spread.median, y + 0.35)],
            fill,
        ))?;
        area.draw(&PathElement::new([(spread.min, y), (spread.max, y)], BLACK))?;
        label(number(spread.median), (spread.max, y), HPos::Left, 6)?;
    }
    Ok(())
}

fn curves(case: &Case, panel: &Panel<'_>) -> Result<()> {
    let points = || case.standings.iter().flat_map(|standing| &standing.curve);
    let nines = points().map(|point| point.0).fold(1.0, f64::max);
    let fastest = points()
        .map(|point| point.1)
        .fold(f64::MAX, f64::min)
        .max(1.0);
    let slowest = points().map(|point| point.1).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(panel)
        .margin(10)
        .x_label_area_size(40)
        .y_label_area_size(65)
        // The space on the right is for the legend.
        .build_cartesian_2d(0.0..nines * 1.5, (fastest / 2.0..slowest * 2.0).log_scale())?;
    let percentile = |&at: &f64| match at as usize {
        _ if at.fract() != 0.0 || at > nines => String::new(),
        whole => format!(
            "{:.*}%",
            whole.saturating_sub(2),
            100.0 - 10f64.powf(2.0 - at)
        ),
    };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, 15))
        .x_label_formatter(&percentile)
        .y_label_formatter(&|&micros| number(micros))
        .x_desc("percentile, all rounds together")
        .y_desc("µs")
        .draw()?;
    for standing in case
        .standings
        .iter()
        .filter(|standing| !standing.curve.is_empty())
    {
        let stroke = colour(&standing.contestant).stroke_width(2);
        chart
            .draw_series(LineSeries::new(standing.curve.iter().copied(), stroke))?
            .label(&standing.contestant)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], stroke));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::LowerRight)
        .label_font((FONT, 14));
    Ok(legend.background_style(WHITE).draw()?)
}
