# ACL policy for the people who run `capsync override`. A daemon doesn't need it.
#   consul acl policy create -name capsync-override -rules @override.hcl

# To set and clear overrides. This right decides which instances get traffic.
key_prefix "capsync/overrides/" {
  policy = "write"
}

# To check that the service and the instance exist.
service_prefix "" {
  policy = "read"
}

# Likewise: Consul hides an instance whose node can't be read.
node_prefix "" {
  policy = "read"
}
