//! A fake consumer group, for the unit tests of the committers.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::base::{Error, Result};
use crate::spi::feed::Feed;
use crate::spi::source::{GroupListener, GroupOffset, LogPoint, Source, TopicInfo};

/// The id that the fake reports for every topic.
pub(super) const TOPIC_ID: &str = "abc";

/// A source that only takes commits and describes its topic.
#[derive(Default)]
pub(super) struct FakeGroup {
    pub offsets: Mutex<BTreeMap<i32, GroupOffset>>,
    pub is_down: Mutex<bool>,
    /// Each commit appends "consumer group". A test can share the list with other fakes, to check the
    /// order of their calls.
    pub calls: Arc<Mutex<Vec<&'static str>>>,
}

#[async_trait]
impl Source for FakeGroup {
    async fn commit(&self, _: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        self.calls.lock().push("consumer group");
        if *self.is_down.lock() {
            return Err(Error::unavailable("the group is down"));
        }
        self.offsets.lock().extend(offsets);
        Ok(())
    }

    async fn describe(&self, _: &str) -> Result<Option<TopicInfo>> {
        Ok(Some(TopicInfo { id: TOPIC_ID.into(), partitions: 1 }))
    }

    async fn topics(&self) -> Result<Vec<String>> {
        unreachable!()
    }

    async fn offsets(&self, _: &str, _: i32, _: LogPoint) -> Result<Vec<i64>> {
        unreachable!()
    }

    async fn committed(&self, _: &str, _: i32) -> Result<Vec<Option<GroupOffset>>> {
        unreachable!()
    }

    fn join(&self, _: Vec<String>, _: GroupListener) -> Result<()> {
        unreachable!()
    }

    async fn leave(&self) -> Result<()> {
        unreachable!()
    }

    fn read(&self, _: Feed) {
        unreachable!()
    }
}
