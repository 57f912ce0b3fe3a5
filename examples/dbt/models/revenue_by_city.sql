-- The sources hold current state, so there is nothing to deduplicate and no deleted row to filter out.
select
    customers.city,
    count(*) as orders,
    sum(orders.total_cents)::bigint as revenue_cents
from {{ source('shop', 'orders') }} as orders
join {{ source('shop', 'customers') }} as customers using (customer_id)
group by customers.city
