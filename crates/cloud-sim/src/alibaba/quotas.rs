//! Quota Center, as far as it counts load balancers.

use serde_json::json;

use super::{
    account::{Account, Answer},
    request::Request,
};

/// The limits are the documented defaults.
pub(super) fn list(account: &mut Account, request: &Request) -> Answer {
    let product = request.required("ProductCode")?;
    let all = [
        ("slb", "slb_quota_instances_num", 30, account.clbs.len()),
        ("nlb", "nlb_quota_loadbalancers_num", 60, account.nlbs.len()),
    ];
    let quotas = all.into_iter().filter(|(own, ..)| *own == product).map(|(_, code, limit, used)| {
        json!({"ProductCode": product, "QuotaActionCode": code, "TotalQuota": limit, "TotalUsage": used})
    });
    let found: Vec<_> = quotas.filter(|it| request.selects(it, "QuotaActionCode")).collect();
    Ok(json!({"TotalCount": found.len(), "Quotas": found}))
}
