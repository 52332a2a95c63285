//! `topology call`: sends one DRPC request to a running topology over HTTP and prints the result.
//! DRPC is Storm's distributed RPC, in which a topology computes the response to a request. The
//! server side is in `connectors::http`. The request is sent once, without a proxy, and follows no
//! redirect.

use std::time::Duration;

use clap::Args;

use super::report;
use crate::base::{Error, Result};
use crate::config::units;
use crate::connectors::http::DRPC_ADDRESS;
use crate::connectors::http::caller::TOKEN_VARIABLE;

/// The arguments of `topology call`.
#[derive(Args)]
#[command(
    after_help = "If the topology sets `drpc.token`, put that token in the environment variable RAINBAND_TOKEN."
)]
pub(super) struct CallArgs {
    /// The name of the DRPC function
    function: String,
    /// The argument to pass to the function
    #[arg(default_value = "", hide_default_value = true, allow_negative_numbers = true)]
    argument: String,
    /// The `drpc.http` address of any worker, or the URL of a load balancer in front of the workers
    #[arg(long, value_name = "ADDRESS", default_value_t = DRPC_ADDRESS.to_string())]
    at: String,
    /// How long to wait for the result
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = units::duration)]
    timeout: Duration,
    /// Print the result as one line of JSON
    #[arg(long)]
    pub json: bool,
}

impl CallArgs {
    pub fn run(&self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(self.send())?;
        let text = if self.json { format!("{{\"result\":{result}}}") } else { result };
        report::print(report::plain(&text));
        Ok(())
    }

    /// Returns the function's URL. `--at` may be a port, an address or a base URL.
    fn url(&self) -> Result<url::Url> {
        let at =
            units::listen_address(&self.at).map_or(self.at.clone(), |address| address.to_string());
        let base = if at.contains("://") { at } else { format!("http://{at}") };
        let base = url::Url::parse(&base).ok().filter(|url| url.scheme().starts_with("http"));
        let mut url = base.ok_or_else(|| {
            Error::settings("--at must be an address such as localhost:3772, or a URL")
        })?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["drpc", &self.function]);
        }
        Ok(url)
    }

    /// Sends the request, and returns the result as JSON text.
    async fn send(&self) -> Result<String> {
        let url = self.url()?;
        let server = url.origin().ascii_serialization();
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(self.timeout)
            .build()?;
        let mut request = client.post(url).body(self.argument.clone());
        if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
            request = request.bearer_auth(token.trim());
        }
        let connection_error = |error: reqwest::Error| {
            Error::fatal(format!(
                "{server}: {}. Is the topology running, and --at its `drpc.http`?",
                Error::from(error.without_url())
            ))
        };
        let response = request.send().await.map_err(connection_error)?;
        let status = response.status();
        let body = response.text().await.map_err(connection_error)?;
        match serde_json::from_str::<&serde_json::value::RawValue>(&body) {
            Ok(result) if status.is_success() => Ok(result.get().to_owned()),
            _ if status == reqwest::StatusCode::UNAUTHORIZED => Err(Error::fatal(format!(
                "{server} answers {status}; put its token in the variable {TOKEN_VARIABLE}"
            ))),
            _ => {
                let why = serde_json::from_str::<serde_json::Value>(&body)
                    .ok()
                    .and_then(|body| body["error"].as_str().map(report::plain));
                Err(Error::fatal(format!(
                    "{server} answers {status}: {}",
                    why.as_deref().unwrap_or("the response is not a DRPC result")
                )))
            }
        }
    }
}
