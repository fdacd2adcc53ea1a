// The test of the recipe for plans.
{
    let admitted = |id: &str, plan: &str| {
        let call = || layer.sentinel().call("/").key("tenant", id).key("plan", plan).enter();
        (0..1000).filter(|_| call().is_ok()).count()
    };
    assert_eq!((admitted("a", "free"), admitted("b", "pro")), (60, 600));
    Ok(())
}
