//! The REST API of Confluent's Schema Registry, as far as a reader needs it.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;

use crate::base::{Error, Result};
use crate::config::Section;
use crate::net::http_client;
use crate::net::http_client::HttpAccess;
use crate::net::keys;
use crate::records::avro::WriterSchema;

const DEADLINE: Duration = Duration::from_secs(10);
/// A node of the registry may learn of a schema a moment after its producer has used it.
const SECOND_CHANCE: Duration = Duration::from_millis(500);
/// Higher ids stem from bytes that are no frame, and are not worth that wait.
const LIKELY_IDS: u32 = 1 << 20;
/// No such subject, version or schema. Any other 404 is not the registry's own.
const NOT_FOUND: std::ops::RangeInclusive<u32> = 40401..=40403;

#[derive(Clone)]
pub(in crate::formats::avro) struct Settings {
    urls: Vec<Url>,
    access: HttpAccess,
}

impl Settings {
    pub fn read(parse: &Section) -> Result<Option<Self>> {
        let url = |text: &str| {
            http_client::url(text).and_then(|url| {
                if url.query().is_none() {
                    Ok(url)
                } else {
                    Err("write a URL such as \"http://localhost:8081\"")
                }
            })
        };
        let Some(urls) = parse.list("registry", url)? else {
            let stray = keys::CREDENTIALS
                .iter()
                .chain(keys::TOKEN)
                .map(|key| key.name)
                .find(|key| parse.has(key));
            return stray
                .map_or(Ok(None), |key| Err(parse.error(key, "is for a `registry`; add one")));
        };
        Ok(Some(Self { access: HttpAccess::read(parse, "registry", &urls)?, urls }))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

/// Only what the registry says of a schema is a `reject`. An outage is `unavailable`, and a wrong
/// address or credential `fatal`.
pub(super) struct Client {
    settings: Settings,
    http: reqwest::Client,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self { http: settings.access.client(DEADLINE)?.build()?, settings })
    }

    /// That it is there and lets us in.
    pub async fn check(&self) -> Result<()> {
        // No schema has this id, so no right to one is needed.
        self.get(&["schemas", "ids", "0"], None).await.map(drop)
    }

    pub async fn schema(&self, subject: &str, id: u32) -> Result<WriterSchema> {
        let unusable = |why: &str| Error::reject(format!("the schema with the id {id} {why}"));
        let own = match id {
            ..LIKELY_IDS => with_second_chance(|| self.by_id(subject, id)).await,
            // The registry reads it as a signed number, and says that it has no such page.
            _ if i32::try_from(id).is_err() => Ok(None),
            _ => self.by_id(subject, id).await,
        };
        let own = own.map_err(|error| error.context(format!("schema {id}")))?;
        let mut own = own.ok_or_else(|| unusable("is not in the registry"))?;
        if let Some(other) = own.schema_type.as_ref().filter(|kind| *kind != "AVRO") {
            return Err(unusable(&format!("is {other}, not Avro")));
        }
        // Depth first, so that each text comes after those that it names.
        let mut texts = Vec::new();
        let mut seen = BTreeSet::new();
        let mut waiting = Vec::new();
        loop {
            if let Some(reference) = own.references.as_mut().and_then(Vec::pop) {
                if seen.insert(reference.clone()) {
                    let Reference { subject, version } = reference;
                    let path = ["subjects", &subject, "versions", &version.to_string()];
                    // Records outlive the versions that were deleted softly.
                    let found =
                        with_second_chance(|| self.get(&path, Some(("deleted", "true")))).await?;
                    let gone = || {
                        unusable(&format!(
                            "refers to version {version} of `{subject}`, which is gone"
                        ))
                    };
                    waiting.push(std::mem::replace(&mut own, found.ok_or_else(gone)?));
                }
            } else if let Some(referrer) = waiting.pop() {
                texts.push(std::mem::replace(&mut own, referrer).schema);
            } else {
                return WriterSchema::parse(&own.schema, &texts)
                    .map_err(|why| unusable(&format!("is not valid: {why}")));
            }
        }
    }

    /// A schema may be registered under another subject than its topic's. Confluent's registry then gives
    /// the one of the default context by itself, and others have to be asked again.
    async fn by_id(&self, subject: &str, id: u32) -> Result<Option<Registered>> {
        let path = ["schemas", "ids", &id.to_string()];
        match self.get(&path, Some(("subject", subject))).await? {
            None => self.get(&path, None).await,
            found => Ok(found),
        }
    }

    /// Asks the first URL that answers.
    async fn get(&self, path: &[&str], query: Option<(&str, &str)>) -> Result<Option<Registered>> {
        let mut answer = Ok(None);
        for url in &self.settings.urls {
            answer = self
                .get_from(url, path, query)
                .await
                .map_err(|error| error.context(format!("the schema registry {url}")));
            if !answer.as_ref().is_err_and(Error::is_unavailable) {
                break;
            }
        }
        answer
    }

    async fn get_from(
        &self,
        base: &Url,
        path: &[&str],
        query: Option<(&str, &str)>,
    ) -> Result<Option<Registered>> {
        let mut url = base.clone();
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut names| _ = names.pop_if_empty().extend(path));
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let access = &self.settings.access;
        let request = self.http.get(url);
        let explain = |error| access.explain(error);
        let response = access.sign(request).send().await.map_err(explain)?;
        let status = response.status();
        let body = response.bytes().await.map_err(explain)?;
        let code = serde_json::from_slice(&body).ok().map(|refusal: Refusal| refusal.error_code);
        match status {
            StatusCode::OK if let Ok(found) = serde_json::from_slice(&body) => Ok(Some(found)),
            StatusCode::NOT_FOUND if code.is_some_and(|code| NOT_FOUND.contains(&code)) => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(access.refusal(status)),
            // A proxy says 404 too, while it has nothing to pass requests on to.
            _ => Err(Error::unavailable(format!(
                "it answers {status}, with no schema; check that `parse.registry` is its address"
            ))),
        }
    }
}

async fn with_second_chance<F: Future<Output = Result<Option<Registered>>>>(
    ask: impl Fn() -> F,
) -> Result<Option<Registered>> {
    if let Some(found) = ask().await? {
        return Ok(Some(found));
    }
    tokio::time::sleep(SECOND_CHANCE).await;
    ask().await
}
