//! Measures the web UI in the browser: text that is cut off, the width of a phone, and contrast.

use std::process::Command;

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::support::{Job, TOPOLOGY, repository, wait_until};

const LONG_NAME: &str = "orders_of_returning_customers_by_country_and_payment_method";

/// Makes the page see the counts of a large run.
const ENLARGE_COUNTS: &str = "Response.prototype.json = async function () {
    const large = { received: 1234567890, tuples: 1234567890, failures: 123456 };
    return JSON.parse(await this.text(), (key, value) => large[key] ?? value);
}";

/// Lists the texts in the graph that reach beyond their node, or lie under an edge's label.
const CUT_TEXTS: &str = "[...document.querySelectorAll('.graph .node :is(b, span)')].filter(element => {
    const range = document.createRange();
    range.selectNodeContents(element);
    const text = range.getBoundingClientRect();
    const node = element.closest('.node').getBoundingClientRect();
    const labels = [...document.querySelectorAll('.rate')].map(label => label.getBoundingClientRect());
    return element.scrollWidth > element.clientWidth + 1
        || text.right > node.right || text.bottom > node.bottom
        || labels.some(l => l.left < node.right && node.left < l.right && l.top < node.bottom && node.top < l.bottom);
}).map(element => element.innerText)";

/// The lowest contrast ratio of any text in a faded node, as WCAG defines it.
const FADED_CONTRAST: &str = "Math.min(...[...document.querySelectorAll('.node.faded :is(b, span)')].map(element => {
    const channels = color => color.match(/[\\d.]+/g).slice(0, 3).map(Number);
    const behind = channels(getComputedStyle(element.closest('.card')).backgroundColor);
    let opacity = 1;
    for (let outer = element; outer; outer = outer.parentElement) opacity *= getComputedStyle(outer).opacity;
    const luminance = color => channels(color)
        .map((value, index) => (value * opacity + behind[index] * (1 - opacity)) / 255)
        .map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4)
        .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
    const ratio = luminance(getComputedStyle(element).color)
        / luminance(getComputedStyle(element.closest('.node')).backgroundColor);
    return Math.max(ratio, 1 / ratio);
}))";

/// Checks that the tabs are in one row, and that nothing makes the page scroll sideways.
fn assert_fits(browser: &Browser, view: &str) {
    browser.screenshot(&format!("phone-{view}"));
    let rows = "new Set([...document.querySelectorAll('nav a')].map(tab => tab.offsetTop)).size";
    assert_eq!(browser.evaluate(rows), 1, "{view}");
    let too_wide = "[...document.querySelectorAll('html, nav, aside')] \
        .filter(element => element.scrollWidth > element.clientWidth).map(element => element.nodeName)";
    assert_eq!(browser.evaluate(too_wide), json!([]), "{view}");
}

#[test]
fn nothing_is_cut_off_on_a_laptop_or_a_phone_and_faded_nodes_are_legible() {
    let job = Job::new(&format!(
        "[dedup]\n[[files]]\nname = '{LONG_NAME}'\nledger = true\nurl = 'file://./data'\n\
         [[files]]\nname = 'archive'\nurl = 'file://./archive'"
    ));
    let input = repository("topologies/clicks.jsonl");
    let mut command = Command::new(TOPOLOGY);
    command.args(["local", "job.toml", "--ui", "--http", "0", "--json", "--input"]).arg(input);
    let mut run = job.start_program(&mut command);
    let browser = Browser::open(&job, &format!("http://{}/", run.http()));
    browser.resize(1280, 800);
    browser.await_text("#health h2", "Finished");
    browser.await_text(".graph", LONG_NAME);
    assert!(!browser.text("#view").contains("/s"), "a run that has ended has no rates");
    browser.evaluate(ENLARGE_COUNTS);
    browser.await_text(".graph", "1,234,567,890 in");
    browser.screenshot("large-counts");
    assert_eq!(browser.evaluate(CUT_TEXTS), json!([]));

    // The example in the filter's box matches a record.
    browser.click(".node[data-name=parse]");
    browser.await_text("aside .samples", "\"c01\"");
    let placeholder = browser.evaluate("document.querySelector('aside input').placeholder");
    let example = placeholder.as_str().unwrap().strip_prefix("Filter, such as ").unwrap();
    browser.type_into("aside input", &format!("{example}{ENTER}"));
    wait_until("one record matches", || browser.count("aside .samples li") == 1);

    browser.resize(390, 800);
    assert_fits(&browser, "samples");
    browser.click("aside button[name=Close]");
    assert_fits(&browser, "flow");
    assert_eq!(browser.evaluate(CUT_TEXTS), json!([]));
    for (view, content) in [
        ("partitions", "tbody"),
        ("workers", "tbody"),
        ("files", "tbody code"),
        ("dead-letters", ".samples"),
        ("audit", ".offsets"),
    ] {
        browser.click(&format!("nav a[href$={view}]"));
        let shown = format!("body:has(nav [href$={view}][aria-current]) {content}");
        wait_until(view, || browser.count(&shown) > 0);
        assert_fits(&browser, view);
    }

    // The third record from the end is a duplicate, which does not reach the sinks.
    let records = std::fs::read_to_string(repository("topologies/clicks.jsonl")).unwrap();
    browser.go(&format!("#/{0}/trace/{0}:0:{1}", job.name, records.lines().count() - 3));
    wait_until("nodes are faded", || browser.count(".node.faded") > 0);
    assert_fits(&browser, "trace");
    for _theme in 0..2 {
        let contrast = browser.evaluate(FADED_CONTRAST);
        assert!(contrast.as_f64() >= Some(4.5), "{contrast}");
        browser.click("#theme");
    }

    // A chart has a gap where a value is unknown.
    let line = "import('./chart.js').then(({ chart }) => \
        chart('', [[0, 1], [1, 1], [2, null], [3, 0], [4, 0]], [0, 4], String).querySelector('.line').getAttribute('d'))";
    assert_eq!(browser.evaluate(line), "M0.0 0.0L250.0 0.0M750.0 100.0L1000.0 100.0");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}
