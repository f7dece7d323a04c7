slotmap::new_key_type! { pub struct PodKey; pub struct AppKey; pub struct QueueKey; pub struct BucketKey; }
