use kube::{Api, Client, Resource, api::ListParams};
use serde::de::DeserializeOwned;

use crate::cache::PAGE_SIZE;

/// Reads every object that `params` selects from the API server itself, for a write that must not
/// rest on a cache. Only one page is in memory at a time.
pub async fn list_live<K>(
    client: Client,
    params: ListParams,
    mut take: impl FnMut(K),
) -> kube::Result<()>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Clone + std::fmt::Debug,
{
    let (api, mut params) = (Api::<K>::all(client), params.limit(PAGE_SIZE));
    loop {
        let page = api.list(&params).await?;
        page.items.into_iter().for_each(&mut take);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
}
