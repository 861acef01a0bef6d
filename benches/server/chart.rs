//! The chart: a bar for each workload, from parity with the best peer to our lead over it.
//!
//! It has no background, and its colours are middle tones that can be read on white and on black.

use crate::report::times;
use crate::{Outcome, Result};

const WIDTH: f64 = 860.0;
/// Where the bars' area starts and ends, across and down.
const LEFT: f64 = 300.0;
const RIGHT: f64 = WIDTH - 145.0;
const TOP: f64 = 78.0;
const ROW: f64 = 23.0;

const INK: &str = "#737c87";
const AHEAD: &str = "#2f81d8";
const BEHIND: &str = "#d9701e";

pub fn draw(outcomes: &[Outcome]) -> Result<String> {
    let mut bars: Vec<_> =
        outcomes.iter().filter_map(|each| Some((each.workload.about, each.lead()?))).collect();
    bars.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
    let (Some(&(_, (_, most))), Some(&(_, (_, least)))) = (bars.first(), bars.last()) else {
        return Err("a chart needs figures for ours and for a peer".into());
    };
    let (least, most) = (least.min(0.5), most.max(2.0));
    let x = |lead: f64| LEFT + (RIGHT - LEFT) * (lead / least).ln() / (most / least).ln();
    let (parity, bottom) = (x(1.0), TOP + ROW * bars.len() as f64);
    let height = bottom + 12.0;

    let title = "pooled-static against the best peer on each workload";
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">
<title>{title}</title>
<text x="8" y="22" font-size="16" font-weight="600">{title}</text>
<text x="8" y="42">Times better in CPU time, throughput, latency or memory, on a logarithmic scale</text>
"#
    );
    let ticks = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0];
    for tick in ticks.into_iter().filter(|tick| (least..=most).contains(tick)) {
        let (label, opacity) =
            if tick == 1.0 { ("parity".into(), 1.0) } else { (format!("{tick}×"), 0.18) };
        let (x, y) = (x(tick), TOP - 8.0);
        svg += &format!(
            r#"<text x="{x:.1}" y="{y}" text-anchor="middle" font-size="12">{label}</text>
<path d="M{x:.1} {TOP}V{bottom}" stroke="{INK}" stroke-opacity="{opacity}"/>
"#
        );
    }
    for (index, (about, (peer, lead))) in bars.into_iter().enumerate() {
        let (top, end) = (TOP + ROW * index as f64 + 4.0, x(lead));
        let (start, length) = (end.min(parity), (end - parity).abs());
        let (baseline, before, after) = (top + 12.0, LEFT - 12.0, start + length + 6.0);
        let (colour, lead) = (if lead < 1.0 { BEHIND } else { AHEAD }, times(lead));
        svg += &format!(
            r#"<text x="{before}" y="{baseline}" text-anchor="end">{about}</text>
<rect x="{start:.1}" y="{top}" width="{length:.1}" height="15" fill="{colour}"/>
<text x="{after:.1}" y="{baseline}"><tspan font-weight="600" fill="{colour}">{lead}</tspan> {peer}</text>
"#
        );
    }
    Ok(svg + "</svg>\n")
}
