//! Builds the S3 clients from a store's `properties` and the `AWS_*` environment variables.
//! Properties take precedence. Values are validated first, since the client panics on some bad ones.
//!
//! `s3::open` builds the clients. `s3::check_sink_limits` validates a file sink's `properties`
//! earlier, when the settings are read.

use std::collections::BTreeMap;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, S3ConditionalPut};
use object_store::{ClientConfigKey, RetryConfig};

use super::watched_http::WatchedConnector;
use crate::base::server_watch::ClientId;
use crate::config::units;

const CREDENTIALS: [Key; 3] = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];
/// The options that name an endpoint, in the order of their precedence.
const ENDPOINTS: [Key; 2] = [Key::S3Endpoint, Key::Endpoint];
/// The options that the store sets itself.
const RESERVED: [Key; 2] = [Key::Bucket, Key::ConditionalPut];

/// How long the client keeps retrying a request. Each attempt may take 30 s. A longer outage is left
/// to the engine's own retries.
const RETRY_FOR: Duration = Duration::from_secs(15);

/// Two clients of one bucket, which share their credentials.
pub(super) struct S3Clients {
    pub with_retries: AmazonS3,
    pub without_retries: AmazonS3,
}

impl S3Clients {
    pub fn new(
        bucket: &str,
        properties: &BTreeMap<String, String>,
        client: &ClientId,
    ) -> Result<Self, String> {
        let builder = configure(bucket, properties)?
            .with_bucket_name(bucket)
            .with_http_connector(WatchedConnector::new(client.clone()))
            // A bulk delete hides a refusal inside a successful response.
            .with_disable_bulk_delete(true)
            .with_conditional_put(S3ConditionalPut::ETagMatch);
        let build = |builder: AmazonS3Builder, max_retries| {
            let retry = RetryConfig { max_retries, retry_timeout: RETRY_FOR, ..Default::default() };
            builder.with_retry(retry).build().map_err(|error| error.to_string())
        };
        let with_retries = build(builder.clone(), 3)?;
        let without_retries =
            build(builder.with_credentials(with_retries.credentials().clone()), 0)?;
        Ok(Self { with_retries, without_retries })
    }
}

/// Returns a builder with the options from the environment and from `properties`.
fn configure(
    bucket: &str,
    properties: &BTreeMap<String, String>,
) -> Result<AmazonS3Builder, String> {
    let given = read_properties(properties)?;
    let is_given = |group: &[Key]| given.iter().any(|(key, _)| group.contains(key));
    // If the properties set any credential or any endpoint, the environment sets none. Otherwise keys
    // of two users could be mixed, or an endpoint from the environment could take precedence.
    let is_overridden = |key: &Key| {
        [&CREDENTIALS[..], &ENDPOINTS, &[*key]].iter().any(|all| all.contains(key) && is_given(all))
    };
    let mut builder = AmazonS3Builder::new();
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && name.starts_with("AWS_")
            && let Ok(key) = name.to_ascii_lowercase().parse()
            && !value.is_empty()
            && !is_overridden(&key)
        {
            check_value(key, value).map_err(|why| format!("{name} {why}"))?;
            builder = builder.with_config(key, value);
        }
    }
    for (key, value) in given {
        builder = builder.with_config(key, value);
    }

    let endpoint = ENDPOINTS.iter().find_map(|key| builder.get_config_value(key));
    let Some(endpoint) = endpoint else { return Ok(builder) };
    // With virtual hosts, the client uses the bucket in the endpoint's name, whatever the URL says.
    let style = builder.get_config_value(&Key::VirtualHostedStyleRequest).unwrap_or_default();
    let is_hosted = ["1", "true", "on", "yes", "y"].contains(&&*style.to_ascii_lowercase());
    if is_hosted && !endpoint.contains(&format!("://{bucket}.")) {
        return Err(format!(
            "with virtual hosts, the name in `endpoint` must begin with `{bucket}.`"
        ));
    }
    Ok(if endpoint.starts_with("http://") { builder.with_allow_http(true) } else { builder })
}

/// Parses and validates the options. The error is a clause that follows the word `properties`.
pub(super) fn read_properties(
    properties: &BTreeMap<String, String>,
) -> Result<Vec<(Key, &str)>, String> {
    let mut read = Vec::new();
    for (name, value) in properties {
        let key = name.to_ascii_lowercase().parse().map_err(|_| {
            format!(
                "has `{name}`, which is not an option of S3. The usual ones are endpoint, region, \
                 access_key_id and secret_access_key"
            )
        })?;
        if RESERVED.contains(&key) {
            return Err(format!("cannot set `{name}`; remove it"));
        }
        check_value(key, value).map_err(|why| format!("has a `{name}` that {why}"))?;
        read.push((key, value.as_str()));
    }
    Ok(read)
}

/// Refuses a value that is invalid in a header or a URL, on which the client would panic. The error
/// never shows the value.
fn check_value(key: Key, value: &str) -> Result<(), &'static str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    match key {
        Key::Client(ClientConfigKey::ProxyCaCertificate) => Ok(()),
        Key::Endpoint | Key::S3Endpoint => {
            let rest = value.strip_prefix("https://").or(value.strip_prefix("http://"));
            let (host, path) = rest.map_or(("", ""), |r| r.split_once('/').unwrap_or((r, "")));
            let is_valid = units::address(host).is_ok_and(|read| read == host && host.is_ascii())
                && path.chars().all(|c| is_word(c) || c == '/')
                && url::Url::parse(value).is_ok();
            is_valid.then_some(()).ok_or("is not a URL such as \"https://s3.example.com:9000\"")
        }
        Key::Region | Key::DefaultRegion if value.is_empty() || !value.chars().all(is_word) => {
            Err("is not a region such as \"eu-west-1\"")
        }
        _ if value.chars().any(|c| c.is_control() || !c.is_ascii()) && is_sent_as_text(key) => {
            Err("holds a line break or a character that is not ASCII")
        }
        _ => Ok(()),
    }
}

/// Returns whether an option's value may appear in a request as it is.
fn is_sent_as_text(key: Key) -> bool {
    !matches!(
        key,
        Key::SecretAccessKey | Key::WebIdentityTokenFile | Key::ContainerAuthorizationTokenFile
    )
}
