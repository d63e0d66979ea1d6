# Which three customers were refunded most, and what time is it there?
customers = await tools.shop.list_customers()
orders = await asyncio.gather(*(tools.shop.list_orders(customer_id=c["id"]) for c in customers))
refunds = [sum(o["total_cents"] for o in rows if o["status"] == "refunded") for rows in orders]

top = sorted(zip(refunds, customers, strict=True), key=lambda pair: -pair[0])[:3]
clocks = await asyncio.gather(*(tools.time.get_current_time(timezone=c["timezone"]) for _, c in top))
for (cents, customer), clock in zip(top, clocks, strict=True):
    print(f"{customer['name']}: ${cents / 100:,.2f} refunded, local time {clock['datetime'][11:16]}")
