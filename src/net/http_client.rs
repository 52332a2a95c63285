//! How a client of ours reaches a web service and logs in.

use std::time::Duration;

use reqwest::{ClientBuilder, RequestBuilder, StatusCode};
use url::Url;

use crate::base::{Error, Result};
use crate::config::Section;
use crate::net::tls::{Identity, Tls};
use crate::net::tls_failure;

/// It holds secrets, and so has no `Debug`.
#[derive(Clone)]
pub(crate) struct HttpAccess {
    section: String,
    login: HttpCredentials,
    tls: Option<Tls>,
}

#[derive(Clone)]
enum HttpCredentials {
    None,
    Password(String, String),
    Token(String),
}

pub(crate) fn url(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text.trim()) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("put the login in `username` and `password`")
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("write a URL such as \"http://localhost:8081\""),
    }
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
    /// `key` is the setting that has the `urls`.
    pub fn read(section: &Section, key: &str, urls: &[Url]) -> Result<Self> {
        let login =
            match (section.text("username")?, section.text("password")?, read_token(section)?) {
                (None, None, None) => HttpCredentials::None,
                (Some(user), Some(password), None) => {
                    HttpCredentials::Password(user.into(), password.into())
                }
                (None, None, Some(token)) => HttpCredentials::Token(token),
                (_, _, Some(_)) => {
                    return Err(section.error("token", "cannot go with a password; keep one"));
                }
                (Some(_), None, _) => {
                    return Err(section.missing(
                        "password",
                        &format!("\"${{{}_PASSWORD}}\"", key.to_uppercase()),
                    ));
                }
                (None, Some(_), _) => return Err(section.missing("username", "\"etl\"")),
            };
        let tls = Tls::read(section)?;
        if tls.is_some() && urls.iter().any(|url| url.scheme() == "http") {
            return Err(section.error("tls", format!("needs a `{key}` that begins with https://")));
        }
        Ok(Self { section: section.name().to_owned(), login, tls })
    }

    pub fn client(&self, deadline: Duration) -> Result<ClientBuilder> {
        let mut http = reqwest::Client::builder().timeout(deadline);
        let Some(tls) = &self.tls else { return Ok(http) };
        http = http.tls_danger_accept_invalid_hostnames(!tls.checks_address);
        if let Some(authorities) = tls.authorities()? {
            let convert =
                |own: &openssl::x509::X509| Ok(reqwest::Certificate::from_der(&own.to_der()?)?);
            http =
                http.tls_certs_only(authorities.iter().map(convert).collect::<Result<Vec<_>>>()?);
        }
        if let Some(Identity { chain, key }) = tls.identity()? {
            let chain =
                chain.iter().map(|own| own.to_pem()).collect::<Result<Vec<_>, _>>()?.concat();
            http = http.identity(reqwest::Identity::from_pkcs8_pem(
                &chain,
                &key.private_key_to_pem_pkcs8()?,
            )?);
        }
        Ok(http)
    }

    pub fn sign(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login {
            HttpCredentials::None => request,
            HttpCredentials::Password(user, password) => request.basic_auth(user, Some(password)),
            HttpCredentials::Token(token) => request.bearer_auth(token),
        }
    }

    /// For an answer of 401 or 403.
    pub fn refusal(&self, status: StatusCode) -> Error {
        let name = &self.section;
        let fix = match self.login {
            HttpCredentials::None => {
                format!("set `{name}.username` and `{name}.password`, or `{name}.token`")
            }
            HttpCredentials::Password(..) => {
                format!("check `{name}.username` and `{name}.password`, and their rights")
            }
            HttpCredentials::Token(_) => format!("check `{name}.token`, and its rights"),
        };
        Error::fatal(format!("it answers {status}; {fix}"))
    }

    pub fn explain(&self, error: reqwest::Error) -> Error {
        tls_failure::explain(&self.section, &Error::from(error.without_url()).to_string())
    }
}
