//! The controller between an API server in memory and the simulator, on paused time.

use anyhow::{Result, ensure};
use contract::{ApiServer, Process, Setup, eventually, on_paused_time};
use dns_controller::DnsController;
use serde_json::{Value, json};
use toy_simulator::{Simulator, URL};

#[test]
fn a_record_comes_is_repaired_and_goes_with_its_service() -> Result<()> {
    on_paused_time(async {
        let (api, cloud) = (ApiServer::default(), Simulator::default());
        let setup = Setup {
            connect: toy_cloud::connect,
            flags: vec!["--cloud-provider=toy".into()],
            variables: cloud.variables(),
            api: api.clone(),
            user: "dns-controller".into(),
            cloud: cloud.router(),
            cloud_url: URL.parse()?,
            log: tempfile::tempfile()?,
            spans: Default::default(),
        };
        let _controller = Process::spawn(setup, controller_kit::embed::<DnsController>)?;
        let send = async |method: &str, path: &str, body: Value| {
            let request = http::Request::builder().method(method);
            let request = request.uri(format!("/api/v1/namespaces/default/services{path}"));
            let request = request.body(body.to_string().into_bytes())?;
            anyhow::Ok(api.client("admin").request::<Value>(request).await?)
        };
        let zone_becomes = async |wanted: Value| {
            eventually(async || {
                let found = cloud.console("GET", "/records", Value::Null)?;
                ensure!(found == wanted, "{found} should be {wanted}");
                Ok(())
            })
            .await
        };

        let spec = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
        let mut service =
            send("POST", "", json!({"metadata": {"name": "web"}, "spec": spec})).await?;
        service["status"] = json!({"loadBalancer": {"ingress": [{"ip": "198.18.0.1"}]}});
        send("PUT", "/web/status", service).await?;
        zone_becomes(json!({"web.default": "198.18.0.1"})).await?;

        cloud.console("PATCH", "/records", json!({"web.default": "192.0.2.9"}))?;
        zone_becomes(json!({"web.default": "198.18.0.1"})).await?;

        send("DELETE", "/web", json!({})).await?;
        zone_becomes(json!({})).await
    })
}
