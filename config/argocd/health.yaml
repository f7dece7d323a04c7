# Lets Argo CD tell a Held Queue or Partition from a healthy one. It is a patch, not an object:
#   kubectl -n argocd patch configmap argocd-cm --patch-file config/argocd/health.yaml
data:
  resource.customizations.health.larch.dev_Queue: &health |
    local status = obj.status
    if status == nil or status.conditions == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for Larch to judge the spec"}
    end
    for _, condition in ipairs(status.conditions) do
      if condition.type == "Accepted" then
        local health = "Healthy"
        if status.phase == "Draining" or condition.reason == "ChangeIncomplete" then
          health = "Progressing"
        elseif condition.status ~= "True" then
          health = "Degraded"
        end
        return {status = health, message = condition.message}
      end
    end
    return {status = "Progressing", message = "Waiting for Larch to judge the spec"}
  resource.customizations.health.larch.dev_Partition: *health
