//! The keys of the HTTP connectors: the REST sink, the live sink, DRPC and the HTTP listener. Each
//! connector reads its own keys, and the connector catalog lists the sections. The defaults here only
//! document: each connector applies its own.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, SINK, SectionSpec, key};
use crate::net::keys::{CREDENTIALS, TOKEN};

pub(crate) const REST_SECTION: SectionSpec = SectionSpec::sink(
    "rest",
    "Sends records to [a web service](../guide/connectors.md#rest).",
    &[REST, CREDENTIALS, TOKEN, SINK],
);

pub(crate) const LIVE_SECTION: SectionSpec = SectionSpec::sink(
    "live",
    "Streams the newest records [to browsers](../guide/computing.md#live-results).",
    &[LIVE, SERVER_ACCESS],
);

pub(crate) const DRPC_SECTION: SectionSpec = SectionSpec::once(
    "drpc",
    "Serves the [DRPC functions](../guide/computing.md#drpc) of a Rust topology over HTTP.",
    &[DRPC, SERVER_ACCESS],
);

/// The keys that say who may use an HTTP server of the topology.
pub(crate) const SERVER_ACCESS: Keys = &[
    key(
        "token",
        Text,
        "A token that each HTTP request must have, as `Authorization: Bearer TOKEN` or as \
         `?token=TOKEN`. The server has no TLS, so put a proxy in front of it to protect the \
         token.",
    ),
    key(
        "allow_origin",
        List,
        "The origins whose web pages may call the HTTP server, or `*` for all. A server on \
         loopback with no `token` accepts only these host names and `localhost`.",
    ),
];

/// The keys of a `[[listen]]` section that has `http`.
pub(crate) const LISTENER: Keys = &[
    key(
        "http",
        Scalar,
        "The address on which to receive records over HTTP, such as `127.0.0.1:8080`. A port \
         alone means loopback. Workers on the same host share the address.",
    ),
    key(
        "max_body_size",
        Size,
        "With `http`, the maximum size of a request body, both before and after decompression.",
    )
    .with_default("8MiB"),
    key(
        "max_pending_size",
        Size,
        "With `http`, the maximum total size of the records that wait to be written. Each \
         record counts as its size plus 200 bytes.",
    )
    .with_default("64MiB"),
    key("timeout", Duration, "With `http`, the time limit for a request.").with_default("30s"),
];

const REST: Keys = &[
    key("url", Text, "The URL to send records to. Redirects are not followed."),
    key("method", Choice(&["post", "put", "patch"]), "The HTTP method of the requests.")
        .with_default("post"),
    key(
        "batch",
        Number,
        "The maximum number of records in one request. With this key, a `json` body is an \
         array. A batch also ends at 1 MiB, and the sink never waits to fill one.",
    ),
    key(
        "format",
        Choice(&["json", "jsonl"]),
        "The format of the request body: `json`, or `jsonl` for one record on each line.",
    )
    .with_default("json"),
    key(
        "key",
        Text,
        "The field path from which the `Idempotency-Key` header is derived. By default the \
         header is derived from the record and its offset.",
    ),
    key("headers", Table, "HTTP headers that are sent with each request."),
    key(
        "statuses",
        Table,
        "Overrides how the sink treats HTTP status codes, such as `{ 409 = \"ok\", 500 = \
         \"unavailable\" }`.",
    ),
    key("concurrency", Number, "The maximum number of requests in flight.").with_default("8"),
    key(
        "order",
        Choice(&["key", "any"]),
        "The order of requests. With `key`, a record is sent only after the earlier records \
         with the same Kafka key are done. `any` keeps no order, and is faster if a few keys \
         have most of the messages.",
    )
    .with_default("key"),
    key("timeout", Duration, "The time limit for a request.").with_default("30s"),
];

const LIVE: Keys = &[
    key("http", Scalar, "The address on which to serve the records. A port alone means loopback.")
        .with_default("127.0.0.1:8090"),
    key(
        "key",
        Text,
        "A field path. The sink keeps the newest record for each value of this field. Without \
         this key, the sink keeps only the newest record.",
    ),
    key("page", Text, "The path of an HTML file to serve at `/`."),
    key(
        "max_keys",
        Number,
        "The maximum number of keys whose newest record is kept. The key that was updated \
         longest ago is evicted first.",
    )
    .with_default("10000"),
    key(
        "max_clients",
        Number,
        "The maximum number of clients that are connected at the same time.",
    )
    .with_default("500"),
    key(
        "name",
        Text,
        "The name of the sink. Required if the section is repeated. The default is the name of \
         the section.",
    ),
];

const DRPC: Keys = &[
    key(
        "http",
        Scalar,
        "The address on which to serve the functions. A port alone means loopback.",
    )
    .with_default("127.0.0.1:3772"),
    key(
        "timeout",
        Duration,
        "How long a caller waits before it gets status 504. The request keeps running, and \
         counts towards `max_requests` until it ends.",
    )
    .with_default("30s"),
    key(
        "max_requests",
        Number,
        "The maximum number of running requests for each function on each worker. Further \
         requests get status 429.",
    )
    .with_default("32"),
    key(
        "max_body_size",
        Size,
        "The maximum size of a request body. A larger request gets status 413.",
    )
    .with_default("1MiB"),
];
