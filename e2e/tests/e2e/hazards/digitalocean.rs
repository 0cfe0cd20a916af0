use cloud_sim::digitalocean::DigitalOcean;
use e2e::Testbed;

use super::stage::*;
use crate::fixture::{self, Fixture};

impl Exposed for DigitalOcean {
    const PRODUCTS: &[Product] = &[
        Product { name: "network", class: None, pairs: &[], takes_source_ranges: true },
        Product {
            name: "proxy",
            class: None,
            pairs: &["type=REGIONAL"],
            takes_source_ranges: true,
        },
    ];
    const HANDOVERS: &[&str] = &["type=REGIONAL"];
    const REFUSALS: [&str; 3] = ["no such token", "slow down", "sorry"];

    fn launch_anonymous(testbed: &Testbed<Self>) -> Result<Launch> {
        Ok(testbed.launch("lb-controller")?.env("DO_CLUSTER_ID", ""))
    }

    fn everything(&self) -> Value {
        json!([self.balancers(), self.firewalls()])
    }

    fn heal(&self) {
        self.heal();
    }

    fn limit_balancers(&self, most: usize) {
        self.behave(|it| it.balancer_quota = most);
    }
}

#[tokio::test(start_paused = true)]
async fn hazard_04_a_users_load_balancer_is_detached_and_kept() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let reused = fixture.build_by_hand(json!({"droplet_ids": []}))?;
    let _lb = fixture.lb().start().await?;
    let pairs = [&*fixture::pointing_at(&reused)];
    fixture.serve(&fixture::service("web", &pairs)).await?;
    fixture.has_backends("web", &[1, 2]).await?;

    fixture.remove(Service, "web").await?;
    let [kept] = &fixture.cloud.balancers()[..] else { panic!("{:?}", fixture.writes()) };
    assert_eq!((&kept["ip"], &kept["droplet_ids"]), (&reused["ip"], &json!([])));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn hazard_30_a_node_that_goes_or_comes_again_is_acted_on() -> Result<()> {
    super::nodes::namesake_nodes::<DigitalOcean>().await.map(drop)
}
