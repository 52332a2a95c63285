//! A client for the part of the Confluent Schema Registry's REST API that a consumer needs:
//! fetching a schema by its id, with the schemas that it references. [`Registry`](super::Registry)
//! calls the client and caches the results.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;

use crate::base::server_watch::{ClientId, ServerWatch};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::net::http_client;
use crate::net::http_client::HttpAccess;
use crate::net::keys;
use crate::records::avro::WriterSchema;

/// The time limit for one request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The wait before a schema that was not found is requested again. A node of the registry may learn
/// of a schema a moment after a producer has used it.
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// Ids from this one up most likely come from bytes that only look like Confluent's header, so they
/// are not requested again.
const FIRST_UNLIKELY_ID: u32 = 1 << 20;
/// The registry's error codes for an unknown subject, version or schema. A 404 without one of these
/// codes does not come from the registry.
const NOT_FOUND: std::ops::RangeInclusive<u32> = 40401..=40403;

/// The registry's URLs and credentials, from `[parse]`.
#[derive(Clone)]
pub(in crate::formats::avro) struct RegistrySettings {
    urls: Vec<Url>,
    access: HttpAccess,
}

impl RegistrySettings {
    /// Returns `None` if `[parse]` has no `registry`.
    pub fn from_section(parse: &Section) -> Result<Option<Self>> {
        let Some(urls) = parse.list("registry", parse_registry_url)? else {
            let mut access_keys = keys::CREDENTIALS.iter().chain(keys::TOKEN);
            return match access_keys.find(|key| parse.has(key.name)) {
                Some(key) => Err(parse.error(key.name, "is for a `registry`; add one")),
                None => Ok(None),
            };
        };
        let access = HttpAccess::from_section(parse, "registry", &urls)?;
        Ok(Some(Self { urls, access }))
    }
}

fn parse_registry_url(text: &str) -> Result<Url, &'static str> {
    let url = http_client::url(text)?;
    if url.query().is_some() {
        return Err("write a URL such as \"http://localhost:8081\"");
    }
    Ok(url)
}

/// The registry's response to a request for a schema.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RegisteredSchema {
    schema: String,
    /// Absent for Avro.
    schema_type: Option<String>,
    references: Option<Vec<SchemaReference>>,
}

/// Names another schema that defines types which a schema uses.
#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct SchemaReference {
    subject: String,
    version: i64,
}

/// The body of the registry's error responses.
#[derive(Deserialize)]
struct RegistryErrorBody {
    error_code: u32,
}

/// Sends requests to the registry.
///
/// An error is a `reject` only if the registry itself says that a schema is unknown, if it returns an
/// unusable one, or if the id is too large for any registry. An outage is `unavailable`. A wrong
/// address or wrong credentials are `fatal`, unless they look like an outage.
pub(super) struct RegistryClient {
    settings: RegistrySettings,
    http: reqwest::Client,
    /// One watch for each of the URLs.
    watches: Vec<ServerWatch>,
}

impl RegistryClient {
    pub fn new(settings: RegistrySettings) -> Result<Self> {
        let watch =
            |url| ServerWatch::new(ClientId::SchemaRegistry, http_client::host_and_port(url));
        let watches = settings.urls.iter().map(watch).collect();
        Ok(Self { http: settings.access.client(REQUEST_TIMEOUT)?.build()?, watches, settings })
    }

    /// Checks that the registry responds and accepts the credentials.
    pub async fn check(&self) -> Result<()> {
        // No schema has the id 0, so the request needs no permission to read a schema.
        self.get(&["schemas", "ids", "0"], None).await.map(drop)
    }

    /// Fetches and parses the schema with this id, together with all schemas that it references.
    pub async fn schema(&self, subject: &str, id: u32) -> Result<WriterSchema> {
        let unusable = |why: &str| Error::reject(format!("the schema with the id {id} {why}"));
        let current = match id {
            ..FIRST_UNLIKELY_ID => retry_if_not_found(|| self.by_id(subject, id)).await,
            // The registry's ids are signed. For a larger number it returns a 404 that looks like
            // an outage.
            _ if i32::try_from(id).is_err() => Ok(None),
            _ => self.by_id(subject, id).await,
        };
        let current = current.map_err(|error| error.context(format!("schema {id}")))?;
        let mut current = current.ok_or_else(|| unusable("is not in the registry"))?;
        if let Some(other) = current.schema_type.as_ref().filter(|kind| *kind != "AVRO") {
            return Err(unusable(&format!("is {other}, not Avro")));
        }

        // References are fetched depth first, so that each text in `texts` follows the texts that
        // it references. `referrers` is the stack of schemas whose references are being fetched.
        let mut texts = Vec::new();
        let mut seen = BTreeSet::new();
        let mut referrers = Vec::new();
        loop {
            if let Some(reference) = current.references.as_mut().and_then(Vec::pop) {
                if seen.insert(reference.clone()) {
                    let SchemaReference { subject, version } = reference;
                    let path = ["subjects", &subject, "versions", &version.to_string()];
                    // Messages may still use a version that has been soft-deleted.
                    let found =
                        retry_if_not_found(|| self.get(&path, Some(("deleted", "true")))).await?;
                    let gone = || {
                        unusable(&format!(
                            "refers to version {version} of `{subject}`, which is gone"
                        ))
                    };
                    let referenced = found.ok_or_else(gone)?;
                    referrers.push(std::mem::replace(&mut current, referenced));
                }
            } else if let Some(referrer) = referrers.pop() {
                texts.push(current.schema);
                current = referrer;
            } else {
                return WriterSchema::parse(&current.schema, &texts)
                    .map_err(|why| unusable(&format!("is not valid: {why}")));
            }
        }
    }

    /// Requests a schema with its subject, and if that fails to find it, without.
    ///
    /// A schema may be registered under a subject other than its topic's. Confluent's registry then
    /// falls back to the default context by itself, but other registries need the second request.
    async fn by_id(&self, subject: &str, id: u32) -> Result<Option<RegisteredSchema>> {
        let path = ["schemas", "ids", &id.to_string()];
        match self.get(&path, Some(("subject", subject))).await? {
            None => self.get(&path, None).await,
            found => Ok(found),
        }
    }

    /// Tries the URLs in order, until one is not unavailable. Returns `None` if the registry does
    /// not have the schema.
    async fn get(
        &self,
        path: &[&str],
        query: Option<(&str, &str)>,
    ) -> Result<Option<RegisteredSchema>> {
        let mut response = Ok(None);
        for (url, watch) in self.settings.urls.iter().zip(&self.watches) {
            response = self
                .get_from(url, watch, path, query)
                .await
                .map_err(|error| error.context(format!("the schema registry {url}")));
            if !response.as_ref().is_err_and(Error::is_unavailable) {
                break;
            }
        }
        response
    }

    async fn get_from(
        &self,
        base: &Url,
        watch: &ServerWatch,
        path: &[&str],
        query: Option<(&str, &str)>,
    ) -> Result<Option<RegisteredSchema>> {
        let mut url = base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let access = &self.settings.access;
        let request = self.http.get(url);
        let mut pending = watch.begin();
        let mut explain = |error| {
            pending.ends_as(http_client::end_with_error(&error));
            access.explain(error)
        };
        let response = access.sign(request).send().await.map_err(&mut explain)?;
        let status = response.status();
        let body = response.bytes().await.map_err(explain)?;
        pending.ends_as(http_client::end_with_status(status));
        let code =
            serde_json::from_slice(&body).ok().map(|body: RegistryErrorBody| body.error_code);
        match status {
            StatusCode::OK if let Ok(found) = serde_json::from_slice(&body) => Ok(Some(found)),
            StatusCode::NOT_FOUND if code.is_some_and(|code| NOT_FOUND.contains(&code)) => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(access.refusal(status)),
            // Any other 404 is an outage, because a proxy returns 404 while it has no backend.
            _ => Err(Error::unavailable(format!(
                "the server answers {status}, with no schema; check that `parse.registry` is its address"
            ))),
        }
    }
}

/// Sends a request, and sends it once more after [`RETRY_DELAY`] if the schema was not found.
async fn retry_if_not_found<F: Future<Output = Result<Option<RegisteredSchema>>>>(
    request: impl Fn() -> F,
) -> Result<Option<RegisteredSchema>> {
    if let Some(found) = request().await? {
        return Ok(Some(found));
    }
    tokio::time::sleep(RETRY_DELAY).await;
    request().await
}
