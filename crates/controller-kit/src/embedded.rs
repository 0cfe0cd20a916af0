//! A controller as a task of another program.

use std::{ffi::OsString, sync::Arc};

use provider_sdk::{ConfigError, Fence};
use tokio_util::sync::CancellationToken;

use crate::{
    Connect, Context, Controller, Recorder, Subject, clients,
    cloud_check::reach_cloud,
    cluster_uid,
    flags::given,
    process::{Arguments, command, parse_from, provider_config_from},
};

/// Runs a controller for as long as the runtime lives, which it should have to itself.
///
/// `flags` are those of its binary, and `variables` are all that its provider sees. There is no
/// Lease, admin server or telemetry, so the caller answers for there being one writer.
pub async fn embed<C: Controller>(
    connect: Connect,
    flags: Vec<OsString>,
    variables: Vec<(String, String)>,
) -> Result<(), ConfigError> {
    let typed = std::iter::once(C::IDENTITY.name.into()).chain(flags);
    let Arguments { common, own, .. } =
        parse_from(C::IDENTITY, command::<C::Flags>(C::IDENTITY), typed)?;
    let fence = Fence::closed();
    let provider_name = given(&common.cloud_provider).unwrap_or_default().to_owned();
    let config = provider_config_from(C::IDENTITY, &common, &fence, variables);
    let provider = connect(&provider_name, &config)?;
    let clients = clients::connect(&common, fence.clone()).await?;
    let (component, namespace) =
        (format!("hawser-{}", C::IDENTITY.name), &common.election.namespace);
    let context = Context {
        lease: Subject::new("coordination.k8s.io/v1", "Lease", Some(namespace), &component, None),
        events: Recorder::start(clients.fenced.clone(), component),
        client: clients.fenced,
        provider: provider.clone(),
        namespace: namespace.clone(),
        provider_name,
        watch_client: clients.unfenced,
        snapshot: None,
    };
    let client = context.client.clone();
    let controller = Arc::new(C::new(own, context)?);
    let work = async {
        cluster_uid::learn(C::IDENTITY, &client, &config.cluster_uid).await;
        controller.synced().await;
        fence.open();
        controller.lead(CancellationToken::new()).await;
        Ok(())
    };
    tokio::try_join!(work, reach_cloud(&*provider)).map(drop)
}
