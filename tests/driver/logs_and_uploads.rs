//! Tests of `LogSpout` and `UploadSpout` on real files in a temporary folder. Each line must reach
//! the file sink exactly once, through rotations, renames, stalled uploads and crashes.

use std::fs;
use std::io::Write;
use std::path::Path;

use rainband::test::{Driver, Test};
use rainband::*;

use crate::support::*;

/// Returns a test that copies lines to a file sink. `settings` are the lines of the spout's
/// section, and choose between logs and uploads.
fn reading(folder: &Path, settings: &str) -> Test {
    let path = folder.join("job.toml");
    fs::write(&path, format!("[in]\n{settings}")).unwrap();
    let define = |config: &Config| {
        let t = Topology::builder("test");
        let section = config.section("in")?;
        let lines = if section.text("logs")?.is_some() {
            t.spout("in", LogSpout::new(section))
        } else {
            t.spout("in", UploadSpout::new(section))
        };
        lines.bolt("text", ParseText::new).sink("files", files());
        t.build()
    };
    Test::new(define).settings_file(path)
}

fn append(path: impl AsRef<Path>, text: &str) {
    fs::File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

/// Lets the spout poll, waits until everything is committed, and returns the published lines.
fn lines(run: &mut Driver) -> Vec<String> {
    run.advance(11 * SECOND);
    run.finish();
    run.records("files")
}

#[test]
fn each_line_lands_once_through_rotations_and_crashes() {
    for seed in 0..30 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("app.log");
        let glob = ["app.log", "app.log*"][seed as usize % 2];
        let mut run = reading(folder.path(), &format!("logs = '{glob}'")).seed(seed).start();
        let mut written = 0;
        for round in 0..25 {
            for _ in 0..rng.u8(1..40) {
                append(&log, &format!("{written:08}\n"));
                written += 1;
            }
            if round == 0 || rng.bool() {
                run.advance(SECOND);
            }
            let rotated = folder.path().join(format!("app.log.{round}"));
            match rng.u8(..6) {
                0 => fs::rename(&log, rotated).unwrap(),
                1 => {
                    fs::copy(&log, rotated).unwrap();
                    run.advance(rng.u32(..2) * SECOND);
                    fs::write(&log, "").unwrap();
                }
                2 => run.restart(),
                3 => run.finish(),
                _ => {}
            }
        }
        assert_eq!(
            sorted(lines(&mut run)),
            Vec::from_iter((0..written).map(|line| format!("{line:08}")))
        );
    }
}

#[test]
fn half_a_line_waits_and_a_truncated_log_is_read_from_its_start() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("app.log");
    let mut run = reading(folder.path(), "logs = '*.log'").start();
    append(&log, "\u{feff}one\r\n\r\ntw");
    assert_eq!(lines(&mut run), ["one"]);
    append(&log, "o\n");
    assert_eq!(lines(&mut run), ["one", "two"]);
    fs::write(&log, "a longer line than all before\n").unwrap();
    assert_eq!(lines(&mut run)[2..], ["a longer line than all before"]);
}

#[test]
fn neither_a_log_of_a_similar_name_nor_an_old_one_that_is_unpacked_again_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let [log, rotated, packed, other] =
        ["node1.log", "node1.log.1", "node1.log.1.gz", "node10.log"]
            .map(|name| folder.path().join(name));
    let mut run = reading(folder.path(), "logs = 'node1.log'\npoll = '10s'").start();
    append(&log, "old\n");
    assert_eq!(lines(&mut run), ["old"]);
    append(&log, "older\n");
    append(&other, "other\n");
    assert_eq!(lines(&mut run), ["old", "older"]);
    fs::rename(&log, &packed).unwrap();
    append(&log, "new\n");
    run.advance(86_500 * SECOND);
    fs::rename(&packed, &rotated).unwrap();
    assert_eq!(lines(&mut run), ["old", "older", "new"]);
}

#[test]
fn uploads_are_read_as_people_save_them_and_once_through_crashes() {
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, bytes: &[u8]| {
        let path = folder.path().join("in").join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    };
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(b"g1\ng2\n").unwrap();
    let gzip = gzip.finish().unwrap();
    put("a.txt", b"a1\r\n\r\na2");
    put("day/mac.txt", b"m1\rm2\r");
    put("windows.txt", &Vec::from_iter("\u{feff}wé\r\n".encode_utf16().flat_map(u16::to_le_bytes)));
    put("packed.gz", &gzip);
    put("broken.gz", &gzip[..12]);
    put("blank.txt", b"\n\n");
    for unfinished in [".hidden", "b.txt.tmp", "b._COPYING_", "_temporary/c"] {
        put(unfinished, b"no\n");
    }
    let test = reading(folder.path(), "uploads = 'in'\nquiet = '0s'");
    let mut run = test.start();
    assert_eq!(sorted(lines(&mut run)), ["a1", "a2", "g1", "g2", "m1", "m2", "wé"]);
    assert_eq!(run.counter("unfinished_files"), 1);
    put("later.txt", b"later\n");
    run.restart();
    assert_eq!(lines(&mut run)[7..], ["later"]);
    test.check_crashes(10, rainband::test::NO_INPUT);
}

#[test]
fn the_marker_of_an_earlier_upload_does_not_apply_to_a_new_upload() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.txt");
    let marker = folder.path().join("a.txt.done");
    append(&file, "half\n");
    fs::File::create(&marker).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut run = reading(folder.path(), "uploads = '.'\nmarker = '.done'").start();
    run.advance(11 * SECOND);
    append(&file, "whole\n");
    append(&marker, "\n");
    assert_eq!(lines(&mut run), ["half", "whole"]);
}

#[test]
fn a_live_log_with_a_number_in_its_name_is_no_rotation() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = reading(folder.path(), "logs = 'app.log'").start();
    for round in 0..3 {
        append(folder.path().join("app.log"), &format!("{round}\n"));
        run.advance(2 * SECOND);
        for other in ["app2.log", "app-2.log", "app.2.log"] {
            append(folder.path().join(other), &format!("{other} {round}\n"));
        }
        fs::rename(folder.path().join("app.log"), folder.path().join(format!("app.log.{round}")))
            .unwrap();
        run.restart();
    }
    assert_eq!(lines(&mut run), ["0", "1", "2"]);
}

#[test]
fn an_upload_that_stalls_or_is_touched_gives_each_line_once_and_whole() {
    let expected = Vec::from_iter((0..1000).map(|id| format!("{{\"id\":{id}}}")));
    let text = expected.join("\n") + "\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text.as_bytes()).unwrap();
    let line_end = text[..5000].rfind('\n').unwrap();
    let plain = [5000, line_end, line_end + 1].map(|cut| (text.clone().into_bytes(), cut));
    for (content, cut) in plain.into_iter().chain([(gzip.finish().unwrap(), 900)]) {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("in")).unwrap();
        let mut file = fs::File::create(folder.path().join("in/a")).unwrap();
        let mut run = reading(folder.path(), "uploads = 'in'").start();
        file.write_all(&content[..cut]).unwrap();
        run.advance(41 * SECOND);
        run.restart();
        file.write_all(&content[cut..]).unwrap();
        run.advance(41 * SECOND);
        assert_eq!(lines(&mut run), expected);

        file.set_modified(std::time::UNIX_EPOCH + 86_400 * SECOND).unwrap();
        run.advance(41 * SECOND);
        fs::rename(folder.path().join("in/a"), folder.path().join("in/moved")).unwrap();
        run.advance(41 * SECOND);
        assert_eq!(lines(&mut run), expected);

        fs::write(folder.path().join("in/moved"), "other\n").unwrap();
        run.advance(41 * SECOND);
        assert_eq!(lines(&mut run)[1000..], ["other"]);
    }
}

#[test]
fn an_upload_that_is_finished_and_renamed_after_a_stall_goes_on_after_its_lines() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("in")).unwrap();
    let [first, last] = ["in/a.uploading", "in/a.txt"].map(|name| folder.path().join(name));
    let mut run = reading(folder.path(), "uploads = 'in'").start();
    append(&first, "one\ntwo\nthr");
    run.advance(41 * SECOND);
    append(&first, "ee\nfour\n");
    fs::rename(&first, &last).unwrap();
    run.advance(41 * SECOND);
    assert_eq!(lines(&mut run), ["one", "two", "three", "four"]);
}

#[test]
fn a_generation_that_was_missed_is_found_by_its_compressed_sibling() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut run = reading(folder.path(), "logs = 'web.log'").start();
    append(path("web.log"), "first\n");
    assert_eq!(lines(&mut run), ["first"]);
    fs::rename(path("web.log"), path("web.2.log.gz")).unwrap();
    append(path("web.1.log"), "missed\n");
    append(path("web.log"), "last\n");
    assert_eq!(sorted(lines(&mut run)), ["first", "last", "missed"]);
}

#[test]
fn a_moved_upload_is_not_read_again_and_a_shorter_file_at_its_old_path_is_read() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("in/done")).unwrap();
    let [path, done] = ["in/a.csv", "in/done/a.csv"].map(|name| folder.path().join(name));
    let mut run = reading(folder.path(), "uploads = 'in'").start();
    append(&path, "id\n1\n2\n");
    run.advance(41 * SECOND);
    fs::rename(&path, &done).unwrap();
    append(&path, "id\n3\n");
    run.advance(41 * SECOND);
    assert_eq!(lines(&mut run), ["id", "1", "2", "id", "3"]);
}
