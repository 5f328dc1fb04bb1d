//! Cost against cluster size, as an SVG of three panels with logarithmic axes.

use crate::watch::Cost;

const PANEL: f64 = 300.0;
const COLOURS: [&str; 2] = ["#0b6bcb", "#b4530a"];

fn text(x: f64, y: f64, anchor: &str, colour: &str, words: impl std::fmt::Display) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"{anchor}\" fill=\"{colour}\">{words}</text>\n")
}

fn panel(index: usize, title: &str, rows: &[(usize, [f64; 2])]) -> String {
    let powers = || rows.iter().flat_map(|(_, values)| values.map(f64::log10));
    let (low, high) = (powers().fold(f64::MAX, f64::min).floor(), powers().fold(f64::MIN, f64::max).ceil());
    let left = index as f64 * PANEL + 50.0;
    let x = |size: usize| left + (size as f64 / 10.0).log10() * 82.0;
    let y = |power: f64| 230.0 - (power - low) / (high - low) * 190.0;
    let mut svg = text(left + 110.0, 22.0, "middle", "#222", title);
    for power in (low as i32..=high as i32).map(f64::from) {
        svg += &format!("<path d=\"M{left} {:.0}h222\" stroke=\"#ddd\"/>\n", y(power));
        svg += &text(left - 6.0, y(power) + 4.0, "end", "#555", 10_f64.powf(power));
    }
    for (series, colour) in COLOURS.iter().enumerate() {
        let points: String =
            rows.iter().map(|(size, it)| format!("{:.0},{:.0} ", x(*size), y(it[series].log10()))).collect();
        svg += &format!(
            "<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>\n"
        );
    }
    rows.iter().fold(svg, |svg, (size, _)| svg + &text(x(*size), 248.0, "middle", "#555", size))
}

pub fn draw(rows: &[(usize, [Cost; 2])]) -> String {
    let of = |measure: fn(Cost) -> f64| -> Vec<(usize, [f64; 2])> {
        rows.iter().map(|(size, costs)| (*size, costs.map(measure))).collect()
    };
    [
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 900 280\" font-family=\"sans-serif\" font-size=\"12\">\n".into(),
        "<rect width=\"900\" height=\"280\" fill=\"#fff\"/>\n".into(),
        panel(0, "Peak memory, MiB", &of(|cost| cost.memory)),
        panel(1, "CPU to the first view, ms", &of(|cost| cost.first_view)),
        panel(2, "CPU for each update, µs", &of(|cost| cost.update)),
        text(50.0, 272.0, "start", COLOURS[0], "ractor-kube"),
        text(140.0, 272.0, "start", COLOURS[1], "kube::runtime reflector"),
        text(460.0, 272.0, "middle", "#555", "members"),
        "</svg>\n".into(),
    ]
    .concat()
}
