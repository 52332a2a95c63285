//! The credentials and TLS settings for a web service. The schema registry client and the REST sink
//! read them from their sections, and use them to build a `reqwest` client and to explain its errors.
//! `read_token` also reads the tokens that the HTTP endpoints of components require.

use std::time::Duration;

use reqwest::{ClientBuilder, RequestBuilder, StatusCode};
use url::Url;

use crate::base::server_watch::RequestEnd;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::net::tls::{ClientCertificate, Tls};
use crate::net::tls_failure;

/// How to reach and authenticate with a web service. This type holds secrets, and so has no `Debug`.
#[derive(Clone)]
pub(crate) struct HttpAccess {
    /// The name of the settings section, for error messages.
    section: String,
    credentials: HttpCredentials,
    tls: Option<Tls>,
}

/// What goes into the `Authorization` header.
#[derive(Clone)]
enum HttpCredentials {
    None,
    Password { username: String, password: String },
    Token(String),
}

/// Parses an HTTP or HTTPS URL that has no credentials in it. The error says how to fix the URL.
pub(crate) fn url(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text.trim()) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("put the credentials in `username` and `password`")
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("write a URL such as \"http://localhost:8081\""),
    }
}

/// Returns the host and the port of a URL, whose other parts may hold a secret.
pub(crate) fn host_and_port(url: &Url) -> String {
    let port = url.port_or_known_default().unwrap_or_default();
    format!("{}:{port}", url.host_str().unwrap_or_default())
}

/// Returns what a response with this status says about its server.
pub(crate) fn end_with_status(status: StatusCode) -> RequestEnd {
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        return RequestEnd::ServerError(status.to_string());
    }
    RequestEnd::Answered
}

/// Returns what a request that got no complete response says about its server.
pub(crate) fn end_with_error(error: &reqwest::Error) -> RequestEnd {
    if error.is_timeout() { RequestEnd::TimedOut } else { RequestEnd::Failed }
}

/// Reads the `token` setting, a bearer token for a client or for a server.
pub(crate) fn read_token(section: &Section) -> Result<Option<String>> {
    let is_word =
        |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    match section.text("token")?.map(str::trim) {
        Some(token) if !is_word(token) => Err(section.error("token", "must be one word of ASCII")),
        token => Ok(token.map(str::to_owned)),
    }
}

impl HttpAccess {
    /// Reads `username`, `password`, `token` and `tls`. `key` is the setting that `urls` come from.
    pub fn from_section(section: &Section, key: &str, urls: &[Url]) -> Result<Self> {
        let username = section.text("username")?;
        let password = section.text("password")?;
        let token = read_token(section)?;
        let credentials = match (username, password, token) {
            (None, None, None) => HttpCredentials::None,
            (Some(username), Some(password), None) => {
                HttpCredentials::Password { username: username.into(), password: password.into() }
            }
            (None, None, Some(token)) => HttpCredentials::Token(token),
            (_, _, Some(_)) => {
                return Err(section.error(
                    "token",
                    "cannot be combined with `username` or `password`; remove one of them",
                ));
            }
            (Some(_), None, _) => {
                let example = format!("\"${{{}_PASSWORD}}\"", key.to_uppercase());
                return Err(section.missing("password", &example));
            }
            (None, Some(_), _) => return Err(section.missing("username", "\"etl\"")),
        };

        let tls = Tls::from_section(section)?;
        if tls.is_some() && urls.iter().any(|url| url.scheme() == "http") {
            return Err(section.error("tls", format!("needs a `{key}` that begins with https://")));
        }
        Ok(Self { section: section.name().to_owned(), credentials, tls })
    }

    /// Returns a builder for a client with the TLS settings, whose requests time out after `timeout`.
    pub fn client(&self, timeout: Duration) -> Result<ClientBuilder> {
        let mut http = reqwest::Client::builder().timeout(timeout);
        let Some(tls) = &self.tls else { return Ok(http) };
        http = http.tls_danger_accept_invalid_hostnames(!tls.checks_address);
        if let Some(authorities) = tls.authorities()? {
            let mut trusted = Vec::new();
            for authority in authorities {
                trusted.push(reqwest::Certificate::from_der(&authority.to_der()?)?);
            }
            http = http.tls_certs_only(trusted);
        }
        if let Some(ClientCertificate { chain, key }) = tls.identity()? {
            let mut chain_pem = Vec::new();
            for certificate in chain {
                chain_pem.extend(certificate.to_pem()?);
            }
            let key_pem = key.private_key_to_pem_pkcs8()?;
            http = http.identity(reqwest::Identity::from_pkcs8_pem(&chain_pem, &key_pem)?);
        }
        Ok(http)
    }

    /// Adds the credentials to a request.
    pub fn sign(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.credentials {
            HttpCredentials::None => request,
            HttpCredentials::Password { username, password } => {
                request.basic_auth(username, Some(password))
            }
            HttpCredentials::Token(token) => request.bearer_auth(token),
        }
    }

    /// Returns the fatal error for a status of 401 or 403, which names the settings to check.
    pub fn refusal(&self, status: StatusCode) -> Error {
        let name = &self.section;
        let fix = match self.credentials {
            HttpCredentials::None => {
                format!("set `{name}.username` and `{name}.password`, or `{name}.token`")
            }
            HttpCredentials::Password { .. } => {
                format!("check `{name}.username` and `{name}.password`, and their rights")
            }
            HttpCredentials::Token(_) => format!("check `{name}.token`, and its rights"),
        };
        Error::fatal(format!("the server answers {status}; {fix}"))
    }

    /// Converts the error of a request that got no response: a TLS failure that `tls_failure`
    /// recognizes is fatal, and anything else counts as an outage.
    pub fn explain(&self, error: reqwest::Error) -> Error {
        tls_failure::explain(&self.section, &Error::from(error.without_url()).to_string())
    }
}
