//! Costs against cluster size, ours and another's, as an SVG of three panels with logarithmic axes.

const PANEL: f64 = 300.0;
const WIDTH: f64 = 222.0;
const COLOURS: [&str; 2] = ["#0b6bcb", "#b4530a"];

/// A title, and how to read that figure from a cost.
pub type Measure<C> = (&'static str, fn(C) -> f64);

fn text(x: f64, y: f64, anchor: &str, colour: &str, words: impl std::fmt::Display) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"{anchor}\" fill=\"{colour}\">{words}</text>\n")
}

/// The first series has every size.
fn panel<C: Copy>(index: usize, (title, of): Measure<C>, series: &[Vec<(usize, C)>; 2]) -> String {
    let powers = || series.iter().flatten().map(|(_, cost)| of(*cost).log10());
    let low = powers().fold(f64::MAX, f64::min).floor();
    let high = powers().fold(f64::MIN, f64::max).ceil();
    let left: f64 = index as f64 * PANEL + 50.0;
    let sizes: Vec<f64> = series[0].iter().map(|it| it.0 as f64).collect();
    let x = |size: f64| left + (size / sizes[0]).log(sizes[sizes.len() - 1] / sizes[0]) * WIDTH;
    let y = |power: f64| 230.0 - (power - low) / (high - low) * 190.0;
    let mut svg = text(left + WIDTH / 2.0, 22.0, "middle", "#222", title);
    for power in (low as i32..=high as i32).map(f64::from) {
        svg += &format!("<path d=\"M{left} {:.0}h{WIDTH}\" stroke=\"#ddd\"/>\n", y(power));
        svg += &text(left - 6.0, y(power) + 4.0, "end", "#555", 10_f64.powf(power));
    }
    for (costs, colour) in series.iter().zip(COLOURS) {
        let point =
            |(size, cost): &(usize, C)| format!("{:.0},{:.0} ", x(*size as f64), y(of(*cost).log10()));
        let points: String = costs.iter().map(point).collect();
        svg += &format!(
            "<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>\n"
        );
    }
    sizes.iter().fold(svg, |svg, size| svg + &text(x(*size), 248.0, "middle", "#555", size))
}

pub fn save<C: Copy>(path: &str, other: &str, measures: &[Measure<C>; 3], series: &[Vec<(usize, C)>; 2]) {
    let svg = [
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 900 280\" font-family=\"sans-serif\" font-size=\"12\">\n".into(),
        "<rect width=\"900\" height=\"280\" fill=\"#fff\"/>\n".into(),
        measures.iter().enumerate().map(|(index, measure)| panel(index, *measure, series)).collect(),
        text(50.0, 272.0, "start", COLOURS[0], "ractor-kube"),
        text(140.0, 272.0, "start", COLOURS[1], other),
        text(460.0, 272.0, "middle", "#555", "members"),
        "</svg>\n".into(),
    ];
    std::fs::write(path, svg.concat()).unwrap();
}
