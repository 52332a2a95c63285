//! `topology call`.

use std::time::Duration;

use clap::Args;

use super::report;
use crate::base::{Error, Result};
use crate::config::units;
use crate::connectors::http::DRPC_ADDRESS;
use crate::connectors::http::caller::TOKEN_VARIABLE;

#[derive(Args)]
#[command(
    after_help = "If the topology has a `drpc.token`, put it in the variable RAINBAND_TOKEN."
)]
pub(super) struct CallArgs {
    function: String,
    #[arg(default_value = "", hide_default_value = true, allow_negative_numbers = true)]
    argument: String,
    /// Any worker's `drpc.http`, or a URL in front of them
    #[arg(long, value_name = "ADDRESS", default_value_t = DRPC_ADDRESS.to_string())]
    at: String,
    /// How long to wait for the result
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = units::duration)]
    timeout: Duration,
    /// Report as one line of JSON
    #[arg(long)]
    pub json: bool,
}

impl CallArgs {
    pub fn run(&self) -> Result<()> {
        let result = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(self.ask())?;
        report::print(report::plain(&if self.json {
            format!("{{\"result\":{result}}}")
        } else {
            result
        }));
        Ok(())
    }

    async fn ask(&self) -> Result<String> {
        let at =
            units::listen_address(&self.at).map_or(self.at.clone(), |address| address.to_string());
        let url = url::Url::parse(&if at.contains("://") { at } else { format!("http://{at}") })
            .ok()
            .filter(|url| url.scheme().starts_with("http"));
        let mut url = url.ok_or_else(|| {
            Error::settings("--at must be an address such as localhost:3772, or a URL")
        })?;
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut names| _ = names.pop_if_empty().extend(["drpc", &self.function]));
        let place = url.origin().ascii_serialization();
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(self.timeout)
            .build()?;
        let mut request = client.post(url).body(self.argument.clone());
        if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
            request = request.bearer_auth(token.trim());
        }
        let unreached = |error: reqwest::Error| {
            Error::fatal(format!(
                "{place}: {}. Is the topology running, and --at its `drpc.http`?",
                Error::from(error.without_url())
            ))
        };
        let response = request.send().await.map_err(unreached)?;
        let status = response.status();
        let body = response.text().await.map_err(unreached)?;
        match serde_json::from_str::<&serde_json::value::RawValue>(&body) {
            Ok(result) if status.is_success() => Ok(result.get().to_owned()),
            _ if status == reqwest::StatusCode::UNAUTHORIZED => Err(Error::fatal(format!(
                "{place} answers {status}; put its token in the variable {TOKEN_VARIABLE}"
            ))),
            _ => {
                let why = serde_json::from_str::<serde_json::Value>(&body)
                    .ok()
                    .and_then(|body| body["error"].as_str().map(report::plain));
                Err(Error::fatal(format!(
                    "{place} answers {status}: {}",
                    why.as_deref().unwrap_or("that is no result of DRPC")
                )))
            }
        }
    }
}
