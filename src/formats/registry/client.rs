//! A client for the part of the Confluent Schema Registry's REST API that a consumer needs:
//! fetching a schema by its id or GUID, with the schemas that it references. The
//! [`cache`](super::cache) calls the client and keeps the results.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;
use uuid::Uuid;

use super::{NamedSchema, SchemaId, SchemaSource, SchemaType};
use crate::base::server_watch::{ClientId, ServerWatch};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::net::http_client;
use crate::net::http_client::HttpAccess;
use crate::net::keys;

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
/// The most schemas that one schema may reference, directly or not.
const MAX_REFERENCES: usize = 1000;

/// The registry's URLs and credentials, from `[parse]`.
#[derive(Clone)]
pub(super) struct RegistrySettings {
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
    #[serde(default)]
    name: String,
    subject: String,
    version: i64,
}

/// The body of the registry's error responses.
#[derive(Deserialize)]
struct RegistryErrorBody {
    error_code: u32,
}

/// A GET request to the registry.
#[derive(Clone, Copy)]
struct Request<'a> {
    path: &'a [&'a str],
    query: Option<(&'a str, &'a str)>,
    /// Whether a 404 without the registry's error code counts as "not found", and not as an outage.
    trusts_any_404: bool,
}

impl<'a> Request<'a> {
    fn new(path: &'a [&'a str], query: Option<(&'a str, &'a str)>) -> Self {
        Self { path, query, trusts_any_404: false }
    }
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
        self.get(Request::new(&["schemas", "ids", "0"], None)).await.map(drop)
    }

    /// Fetches the schema with this id, together with all schemas that it references. Rejects a
    /// schema that is not of the type `expected`, if that is set.
    pub async fn schema(
        &self,
        subject: &str,
        id: SchemaId,
        expected: Option<SchemaType>,
    ) -> Result<SchemaSource> {
        let unusable = |why: &str| Error::reject(format!("{} {why}", id.phrase()));
        let current = match id {
            SchemaId::Guid(guid) => retry_if_not_found(|| self.by_guid(guid)).await,
            SchemaId::Number(id @ ..FIRST_UNLIKELY_ID) => {
                retry_if_not_found(|| self.by_id(subject, id)).await
            }
            // The registry's ids are signed. For a larger number it returns a 404 that looks like
            // an outage.
            SchemaId::Number(id) if i32::try_from(id).is_err() => Ok(None),
            SchemaId::Number(id) => self.by_id(subject, id).await,
        };
        let current = current.map_err(|error| error.context(format!("schema {id}")))?;
        let mut current = current.ok_or_else(|| unusable("is not in the registry"))?;
        let schema_type =
            check_type(current.schema_type.as_deref(), expected).map_err(|why| unusable(&why))?;

        // References are fetched depth first, so that each of `references` follows those that it
        // references. `referrers` is the stack of schemas whose references are being fetched, each
        // with the name of the reference that is being followed.
        let mut references = Vec::new();
        let mut seen = BTreeSet::new();
        let mut referrers = Vec::new();
        loop {
            if let Some(reference) = current.references.as_mut().and_then(Vec::pop) {
                if seen.len() > MAX_REFERENCES {
                    return Err(unusable(&format!("has over {MAX_REFERENCES} references")));
                }
                if seen.insert(reference.clone()) {
                    let SchemaReference { name, subject, version } = reference;
                    let path = ["subjects", &subject, "versions", &version.to_string()];
                    // Messages may still use a version that has been soft-deleted.
                    let request = Request::new(&path, Some(("deleted", "true")));
                    let found = retry_if_not_found(|| self.get(request)).await?;
                    let gone = || {
                        unusable(&format!(
                            "refers to version {version} of `{subject}`, which is gone"
                        ))
                    };
                    let referenced = found.ok_or_else(gone)?;
                    referrers.push((std::mem::replace(&mut current, referenced), name));
                }
            } else if let Some((referrer, name)) = referrers.pop() {
                references.push(NamedSchema { name, text: current.schema });
                current = referrer;
            } else {
                return Ok(SchemaSource { schema_type, text: current.schema, references });
            }
        }
    }

    /// Requests a schema by its GUID.
    ///
    /// A registry that has no GUIDs returns a 404 that looks like an outage, and its topic would wait
    /// forever. So that 404 counts as "not found" if the registry has just answered another request.
    async fn by_guid(&self, guid: Uuid) -> Result<Option<RegisteredSchema>> {
        let path = ["schemas", "guids", &guid.to_string()];
        let request = Request::new(&path, None);
        match self.get(request).await {
            Err(error) if error.is_unavailable() => {
                self.check().await?;
                self.get(Request { trusts_any_404: true, ..request }).await
            }
            response => response,
        }
    }

    /// Requests a schema with its subject, and if that fails to find it, without.
    ///
    /// A schema may be registered under a subject other than its topic's. Confluent's registry then
    /// falls back to the default context by itself, but other registries need the second request.
    async fn by_id(&self, subject: &str, id: u32) -> Result<Option<RegisteredSchema>> {
        let path = ["schemas", "ids", &id.to_string()];
        match self.get(Request::new(&path, Some(("subject", subject)))).await? {
            None => self.get(Request::new(&path, None)).await,
            found => Ok(found),
        }
    }

    /// Tries the URLs in order, until one is not unavailable. Returns `None` if the registry does
    /// not have the schema.
    async fn get(&self, request: Request<'_>) -> Result<Option<RegisteredSchema>> {
        let mut response = Ok(None);
        for (url, watch) in self.settings.urls.iter().zip(&self.watches) {
            response = self
                .get_from(url, watch, request)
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
        Request { path, query, trusts_any_404 }: Request<'_>,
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
            StatusCode::NOT_FOUND if trusts_any_404 => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(access.refusal(status)),
            // Any other 404 is an outage, because a proxy returns 404 while it has no backend.
            _ => Err(Error::unavailable(format!(
                "the server answers {status}, with no schema; check that `parse.registry` is its address"
            ))),
        }
    }
}

/// Checks a schema's `schemaType`. The error names the setting that reads such a schema's data.
fn check_type(name: Option<&str>, expected: Option<SchemaType>) -> Result<SchemaType, String> {
    match (SchemaType::from_registry(name), expected) {
        (Some(found), Some(expected)) if found != expected => Err(format!(
            "is {}, not {}; set `format = \"{}\"` in this topic's `[parse]`",
            found.title(),
            expected.title(),
            found.format()
        )),
        (Some(found), _) => Ok(found),
        (None, _) => Err(format!("has the unknown type {}", name.unwrap_or_default())),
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
