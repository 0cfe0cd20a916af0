//! The checks that the other tests rely on.

use cloud_sim::Call;

use super::fixture::*;

#[test]
#[ignore = "needs HAWSER_SPECS, the folder with alibaba-parameters.json"]
fn the_check_against_the_api_description_finds_what_is_wrong() {
    let spec = SPEC.as_ref().expect("HAWSER_SPECS is not set");
    let route = "RegionId=r RouteEntries.1.DstCidrBlock=d RouteEntries.1.NextHop=i \
                 RouteEntries.1.NextHopType=Instance";
    let whole_route = format!("{route} RouteEntries.1.RouteTableId=t");
    let group = "ServerGroupName=n VpcId=v";
    let cases = [
        ("/vpc/CreateRouteEntries", format!("{whole_route} DryRun=true"), None),
        ("/nlb/CreateServerGroup", format!("{group} HealthCheckConfig.HealthCheckUrl=/"), None),
        ("/slb/CreateLoadBalancers", "RegionId=r".into(), Some("there is no such action")),
        ("/slb/CreateLoadBalancer", "RegionId=r Name=n".into(), Some("Name is not described")),
        ("/slb/CreateLoadBalancer", "Bandwidth=5".into(), Some("RegionId is required")),
        ("/slb/CreateLoadBalancer", "RegionId=".into(), Some("RegionId is required")),
        ("/slb/CreateLoadBalancer", "RegionId=r Bandwidth=5M".into(), Some("the type Integer")),
        ("/slb/CreateLoadBalancer", "RegionId=r AutoPay=on".into(), Some("the type Boolean")),
        ("/slb/CreateLoadBalancer", "RegionId=r Tag.0.Key=k".into(), Some("counts from 1")),
        ("/slb/CreateLoadBalancer", "RegionId=r Tag.1.Name=k".into(), Some("Tag.1.Name is not")),
        ("/ecs/DescribeInstances", "RegionId=r InstanceIds.1=i".into(), Some("the type String")),
        ("/nlb/ListListeners", "LoadBalancerIds=l".into(), Some("is not a list")),
        ("/nlb/ListListeners", "LoadBalancerIds.1.Id=l".into(), Some("has no fields")),
        ("/nlb/CreateServerGroup", format!("{group} HealthCheckConfig={{}}"), Some("type Struct")),
        ("/vpc/CreateRouteEntries", route.into(), Some("RouteEntries.1.RouteTableId is required")),
    ];
    for (path, sent, complaint) in cases {
        let pairs = sent.split(' ').map(|pair| pair.split_once('=').unwrap());
        let query = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let found = spec.violations(&Call { path: path.into(), query, ..Call::default() });
        assert_eq!(found.len(), usize::from(complaint.is_some()), "{sent}: {found:?}");
        assert!(found.iter().zip(complaint).all(|(it, part)| it.contains(part)), "{found:?}");
    }
}

#[test]
fn no_controller_starts_with_the_address_of_a_real_cloud() -> Result<()> {
    let logs = tempfile::tempdir()?;
    for name in ["METADATA_ENDPOINT", "SLB_ENDPOINT", "DO_OVERRIDE_URL"] {
        let launch = Launch::new("lb-controller", "http://127.0.0.1:1/", logs.path())?;
        let refusal = launch.flags("--help").env(name, "").spawn().err().context(name)?;
        assert!(refusal.to_string().contains(name), "{refusal}");
    }
    Ok(())
}
