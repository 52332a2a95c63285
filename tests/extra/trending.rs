//! Tests the example `topologies/trending.rs` in a browser. Its page must update live, escape the
//! tags, and reconnect after the worker restarts.

use crate::browser::Browser;
use crate::support::kafka::Topic;
use crate::support::{Job, free_port};

#[test]
fn the_trending_page_is_live_shows_tags_as_text_and_outlasts_a_restart() {
    let job = Job::new(&format!(
        "[trending]\nstep = '1s'\n[live]\nhttp = {}\ntoken = 'sesame'",
        free_port()
    ));
    let topic = Topic::create(&job.name, 2);
    topic.send(0, ["#rain and #wind", "more #Rain"]);
    let mut worker = job.start_example("trending", "run --json");
    let browser = Browser::open(&job, &format!("{}/?token=sesame", worker.url()));
    browser.await_text("#top", "#rain 2 #wind 1");
    topic.send(1, ["#wind", "#wind #<img/src=x>"]);
    browser.await_text("#top", "#wind 3 #rain 2 #<img/src=x> 1");
    assert_eq!(browser.evaluate("document.images.length"), 0);

    worker.terminate();
    browser.await_text("#state", "Disconnected");
    topic.send(0, ["#rain", "#rain"]);
    let _worker = job.start_example("trending", "run");
    browser.await_text("#top", "#rain 4 #wind 3");
}
