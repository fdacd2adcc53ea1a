//! Goodput and latency over time. With no background and middle tones, it suits light and dark.

use std::error::Error;
use std::ops::Range;
use std::path::Path;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::peers::Contender;
use crate::sim::Run;
use crate::{POOL, scenario};

const INK: RGBColor = RGBColor(125, 125, 125);
const COLORS: [RGBColor; 5] = [
    RGBColor(30, 130, 230),
    INK,
    RGBColor(20, 160, 115),
    RGBColor(200, 100, 180),
    RGBColor(220, 125, 10),
];
/// The seconds behind each point.
const STEP: usize = 10;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn text(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

pub fn draw(file: &Path, seed: u64) -> Result<(), Box<dyn Error>> {
    let runs = Contender::ALL.map(|contender| contender.run(&scenario(POOL, 5.0), seed));
    let root = SVGBackend::new(file, (880, 580)).into_drawing_area();
    let (legend, panels) = root.split_vertically(36);
    let mut x = 30;
    for (contender, color) in Contender::ALL.into_iter().zip(COLORS) {
        legend.draw(&PathElement::new([(x, 16), (x + 18, 16)], color.stroke_width(3)))?;
        legend.draw_text(contender.name(), &text(16), (x + 23, 10))?;
        x += 45 + 6 * contender.name().len() as i32;
    }

    let (upper, lower) = panels.split_vertically(272);
    let title = "Goodput, % of capacity. The load rises from 0.5 to 5 times capacity at minute 1.";
    panel(&upper, title, 0.0..105.0, &runs, |run, span| 100.0 * run.goodput(span))?;
    let (title, unloaded) = ("p99 of answered calls, over the unloaded p99", POOL.unloaded_p99());
    let scale = (0.5..25.0).log_scale().with_key_points(vec![0.5, 1.0, 3.0, 10.0, 20.0]);
    panel(&lower, title, scale, &runs, |run, span| run.p99(span) / unloaded)?;
    Ok(root.present()?)
}

fn panel<Y>(
    area: &Area<'_>,
    title: &str,
    scale: Y,
    runs: &[Run],
    measure: impl Fn(&Run, Range<usize>) -> f64,
) -> Result<(), Box<dyn Error>>
where
    Y: AsRangedCoord<Value = f64>,
    Y::CoordDescType: ValueFormatter<f64>,
{
    let seconds = runs[0].0.len();
    let mut chart = ChartBuilder::on(area)
        .caption(title, text(18))
        .margin(8)
        .x_label_area_size(36)
        .y_label_area_size(40)
        .build_cartesian_2d(0.0..seconds as f64 / 60.0, scale)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(INK.mix(0.25))
        .axis_style(INK)
        .label_style(text(15))
        .x_labels(12)
        .y_labels(6)
        .x_label_formatter(&|minute| minute.to_string())
        .y_label_formatter(&|value| value.to_string())
        .x_desc("minutes")
        .draw()?;
    for (run, color) in runs.iter().zip(COLORS).rev() {
        let point = |at: usize| ((at + STEP / 2) as f64 / 60.0, measure(run, at..at + STEP));
        let points = (0..seconds).step_by(STEP).map(point).filter(|(_, y)| y.is_finite());
        chart.draw_series(LineSeries::new(points, color.stroke_width(2)))?;
    }
    Ok(())
}
