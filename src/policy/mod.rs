//! From specs to a validated tree: findings, placement rules and access.
