//! Safe wrappers for the librdkafka calls that the `rdkafka` crate lacks: a topic's id, the state of
//! a consumer group, and consuming in batches, which also reports the partition of an error.
//! `cluster`, `source`, `fetch` and `log_client` call them. Each C object that a call hands over is
//! owned by a Rust value, which frees it when dropped.
//!
//! One function, `is_surely_without_headers`, relies on the layout of librdkafka's buffers.
//! `Cargo.toml` pins `rdkafka-sys` for that reason.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;

use crate::spi::source::TopicInfo;
use crate::tuple::message::RawMessage;

const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

/// A C object, and the function that frees it.
struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> KafkaResult<Self> {
        let object = NonNull::new(object).ok_or(KafkaError::Global(Code::OperationTimedOut))?;
        Ok(Self { object, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object came with this destructor, and nothing else frees it.
        unsafe { (self.destroy)(self.object.as_ptr()) }
    }
}

/// Makes an admin request and returns the result event. `request` receives the client, the options
/// and the reply queue.
fn ask<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    timeout: Duration,
    request: impl FnOnce(*mut c::rd_kafka_t, *mut c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> KafkaResult<Owned<c::rd_kafka_event_t>> {
    let client = consumer.client().native_ptr();
    let millis = timeout.as_millis() as i32;
    // SAFETY: the client outlives this call, and each object is owned by an `Owned`.
    unsafe {
        let queue = Owned::new(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy)?;
        let options =
            c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy)?;
        c::rd_kafka_AdminOptions_set_request_timeout(
            options.object.as_ptr(),
            millis,
            ptr::null_mut(),
            0,
        );
        request(client, options.object.as_ptr(), queue.object.as_ptr());
        let event = c::rd_kafka_queue_poll(queue.object.as_ptr(), millis + 1000);
        let event = Owned::new(event, c::rd_kafka_event_destroy)?;
        match c::rd_kafka_event_error(event.object.as_ptr()) {
            NO_ERROR => Ok(event),
            error => Err(KafkaError::MetadataFetch(error.into())),
        }
    }
}

/// What the group coordinator says of a consumer group. The default is a group that does not exist.
#[derive(Default)]
pub(super) struct GroupDescription {
    pub members: usize,
    pub is_rebalancing: bool,
}

/// Describes a consumer group. Unlike `rdkafka`'s group list, this also works for
/// groups that use the newer consumer protocol.
pub(super) fn describe_group<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    group: &str,
    timeout: Duration,
) -> KafkaResult<GroupDescription> {
    use c::rd_kafka_consumer_group_state_t::{
        RD_KAFKA_CONSUMER_GROUP_STATE_COMPLETING_REBALANCE as COMPLETING_REBALANCE,
        RD_KAFKA_CONSUMER_GROUP_STATE_PREPARING_REBALANCE as PREPARING_REBALANCE,
    };

    let name = CString::new(group)?;
    // SAFETY: the request copies the name, and the descriptions belong to the event.
    unsafe {
        let event = ask(consumer, timeout, |client, options, queue| {
            c::rd_kafka_DescribeConsumerGroups(
                client,
                [name.as_ptr()].as_mut_ptr(),
                1,
                options,
                queue,
            );
        })?;
        let result = c::rd_kafka_event_DescribeConsumerGroups_result(event.object.as_ptr());
        let mut count = 0;
        let groups = c::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count == 0 {
            return Ok(GroupDescription::default());
        }
        match c::rd_kafka_error_code(c::rd_kafka_ConsumerGroupDescription_error(*groups)) {
            NO_ERROR => Ok(GroupDescription {
                members: c::rd_kafka_ConsumerGroupDescription_member_count(*groups),
                is_rebalancing: matches!(
                    c::rd_kafka_ConsumerGroupDescription_state(*groups),
                    PREPARING_REBALANCE | COMPLETING_REBALANCE
                ),
            }),
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => Ok(GroupDescription::default()),
            error => Err(KafkaError::MetadataFetch(error.into())),
        }
    }
}

/// Returns a topic's id and partition count, or `None` if the topic does not exist.
pub(super) fn describe<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    timeout: Duration,
) -> KafkaResult<Option<TopicInfo>> {
    let name = CString::new(topic)?;
    // SAFETY: each object is owned by an `Owned` or by the event, and what is read from the event
    // is copied before that is freed.
    unsafe {
        let names = c::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let names = Owned::new(names, c::rd_kafka_TopicCollection_destroy)?;
        let event = ask(consumer, timeout, |client, options, queue| {
            c::rd_kafka_DescribeTopics(client, names.object.as_ptr(), options, queue);
        })?;
        let result = c::rd_kafka_event_DescribeTopics_result(event.object.as_ptr());
        let mut count = 0;
        let topics = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Ok(None);
        }
        match c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(*topics)) {
            NO_ERROR => {}
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => return Ok(None),
            error => return Err(KafkaError::MetadataFetch(error.into())),
        }
        let id = c::rd_kafka_TopicDescription_topic_id(*topics);
        let high = c::rd_kafka_Uuid_most_significant_bits(id);
        let low = c::rd_kafka_Uuid_least_significant_bits(id);
        c::rd_kafka_TopicDescription_partitions(*topics, &mut count);
        Ok(Some(TopicInfo { id: format!("{high:016x}{low:016x}"), partitions: count as i32 }))
    }
}

/// The message queue of a consumer that never subscribes. Consuming in batches is not safe during a
/// rebalance.
pub(super) struct ConsumerQueue<'a>(Owned<c::rd_kafka_queue_t>, PhantomData<&'a BaseConsumer>);

impl<'a> ConsumerQueue<'a> {
    pub fn of(consumer: &'a BaseConsumer) -> KafkaResult<Self> {
        // SAFETY: the borrow keeps the consumer alive for as long as its queue.
        let queue = unsafe { c::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        Ok(Self(Owned::new(queue, c::rd_kafka_queue_destroy)?, PhantomData))
    }

    /// Appends up to `limit` messages and errors to `out`, waiting at most `timeout` for that many.
    pub fn take(&self, limit: usize, timeout: Duration, out: &mut Vec<Fetched<'a>>) {
        out.reserve(limit);
        let room = out.spare_capacity_mut().as_mut_ptr().cast();
        let millis = timeout.as_millis();
        // SAFETY: there is room for `limit` pointers, and a `Fetched` is one that is not null.
        // librdkafka fills as many as it reports.
        unsafe {
            let count =
                c::rd_kafka_consume_batch_queue(self.0.object.as_ptr(), millis as i32, room, limit);
            out.set_len(out.len() + count.max(0) as usize);
        }
    }
}

/// A message, or an error in place of one. It pins its whole fetch buffer, so drop it soon.
#[repr(transparent)]
pub(super) struct Fetched<'a>(NonNull<c::rd_kafka_message_t>, PhantomData<&'a BaseConsumer>);

impl Fetched<'_> {
    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: the message lives until the drop.
        unsafe { self.0.as_ref() }
    }

    pub fn error(&self) -> Option<Code> {
        (self.fields().err != NO_ERROR).then(|| self.fields().err.into())
    }

    pub fn partition(&self) -> i32 {
        self.fields().partition
    }

    /// Returns the topic's name, which is empty for an error that concerns no topic.
    pub fn topic(&self) -> &str {
        if self.fields().rkt.is_null() {
            return "";
        }
        // SAFETY: the message holds a reference to its topic, which owns the name.
        unsafe { CStr::from_ptr(c::rd_kafka_topic_name(self.fields().rkt)) }.to_str().unwrap_or("")
    }

    /// Whether `self` and `other` are both messages, and belong to the same partition.
    pub fn continues(&self, other: &Self) -> bool {
        let a = self.fields();
        let b = other.fields();
        a.rkt == b.rkt && a.partition == b.partition && a.err == NO_ERROR && b.err == NO_ERROR
    }

    fn bytes(&self, start: *const std::ffi::c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: callers pass a part of this message, which lives until the drop.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }
}

impl RawMessage for Fetched<'_> {
    fn offset(&self) -> i64 {
        self.fields().offset
    }

    fn timestamp(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the timestamp's type may be left out.
        let timestamp = unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) };
        (timestamp >= 0).then_some(timestamp)
    }

    fn key(&self) -> Option<&[u8]> {
        self.bytes(self.fields().key, self.fields().key_len)
    }

    fn value(&self) -> Option<&[u8]> {
        self.bytes(self.fields().payload, self.fields().len)
    }

    /// A fast check that the message has no headers. False means unknown.
    ///
    /// Asking librdkafka for the headers costs as much as decompressing the message. librdkafka
    /// leaves each value in place in its record batch, where the next byte is the header count. If
    /// `next` begins just behind this value, both are in such a batch, and that byte can be read.
    /// Older message formats have no headers. This relies on librdkafka's buffer layout.
    fn is_surely_without_headers(&self, next: &Self) -> bool {
        /// In a record batch, fewer bytes than this separate two messages. In older formats, more
        /// do.
        const NEAR: usize = 20;
        // An empty value does not lie in the batch.
        let Some(value) = self.value().filter(|value| !value.is_empty()) else { return false };
        let end = value.as_ptr_range().end;
        let is_in_place = next.key().or(next.value()).is_some_and(|following| {
            (1..NEAR).contains(&following.as_ptr().addr().wrapping_sub(end.addr()))
        });
        // SAFETY: the byte is the end of this message, or within the start of the next. Both are alive.
        is_in_place && unsafe { *end } == 0
    }

    fn for_each_header(&self, mut visit: impl FnMut(&[u8], Option<&[u8]>)) {
        let mut headers = ptr::null_mut();
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut size = 0;
        // SAFETY: the headers, their names and their values belong to the message.
        unsafe {
            if c::rd_kafka_message_headers(self.0.as_ptr(), &mut headers) != NO_ERROR {
                return;
            }
            for index in 0.. {
                if c::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size)
                    != NO_ERROR
                {
                    return;
                }
                visit(CStr::from_ptr(name).to_bytes(), self.bytes(value, size));
            }
        }
    }
}

impl Drop for Fetched<'_> {
    fn drop(&mut self) {
        // SAFETY: each message is owned by one `Fetched`.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
