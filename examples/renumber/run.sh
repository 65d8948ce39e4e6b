#!/usr/bin/env bash
# Six networks are renumbered under a standing expectation, with gates and state surgery.
# Set LEDGER to an absolute path to keep the export.
source "$(dirname "$0")/../story.sh"

say "The stack as it was."
step 0 sprag apply --yes
cp gates.toml sprag.toml
mkdir tenants
echo "vm-17 is still on network 3" >tenants/3

say "The change: a new range. It must replace six networks, and do nothing else."
printf 'range = "10.2.0.0/16"\nadapter = "virtio"\n' >terraform.tfvars
step 0 sprag expect 6/0/6 --why "Six networks get a new range"
step 3 sprag plan

say "The gateway must stay."
printf 'resource "terraform_data" "gateway" {\n  lifecycle { ignore_changes = [triggers_replace] }\n}\n' >gateway_override.tf
step 3 sprag plan

say "Tell the state what the two machines already have."
step 0 sprag state set 'terraform_data.machine[0]' 'input="virtio"' --expect 6/1/6 --yes
step 0 sprag state set 'terraform_data.machine[1]' 'input="virtio"' --expect 6/0/6 --yes
step 0 sprag plan
step 0 sprag approve --allow destroy

say "One network is not empty yet. Then it is, and only the ruling is open."
step 3 sprag apply
: >tenants/3
step 3 sprag apply
step 0 sprag gate rule go --decision "Go ahead: vm-17 has moved"
step 0 sprag gate list
step 0 sprag apply

say "The machines were never touched: what they last put out is the old adapter."
step 0 grep -o e1000 terraform.tfstate
[ "$(grep -o e1000 terraform.tfstate | wc -l)" = 2 ]

say "The evidence."
step 0 sprag log
sprag ledger export >ledger.jsonl
step 0 sprag ledger verify ledger.jsonl
[ -z "${LEDGER:-}" ] || cp ledger.jsonl "$LEDGER"
