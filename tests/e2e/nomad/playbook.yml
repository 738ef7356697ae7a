# Ansible's modules for Nomad, against the cluster at `api_port`, which has ACLs on and no token yet.
- hosts: localhost
  gather_facts: false
  vars:
    api: &api { host: 127.0.0.1, port: "{{ api_port }}", use_ssl: false, timeout: 60 }
    root: &root { <<: *api, token: "{{ bootstrap.result.secret_id }}" }
    deployer: &deployer { <<: *api, token: "{{ created.result.secret_id }}" }
    batch:
      ID: once
      Type: batch
      TaskGroups: [{ Name: g, Tasks: [{ Name: t, Driver: raw_exec, Config: { command: /bin/true } }] }]
  tasks:
    - community.general.nomad_token: { <<: *api, token_type: bootstrap, state: present }
      register: bootstrap
    - ansible.builtin.uri:
        url: http://127.0.0.1:{{ api_port }}/v1/acl/policy/deploy
        method: PUT
        headers: { X-Nomad-Token: "{{ bootstrap.result.secret_id }}" }
        body_format: json
        body: { Rules: 'namespace "default" { policy = "write" }' }
    - community.general.nomad_token: { <<: *root, name: deployer, policies: [none], state: present }
      register: created
    - community.general.nomad_token: { <<: *root, name: deployer, policies: [deploy], state: present }
      register: updated

    - community.general.nomad_job: { <<: *deployer, content: "{{ web }}", state: present }
      register: first
    - community.general.nomad_job: { <<: *deployer, content: "{{ web }}", state: present }
      register: again
    - community.general.nomad_job:
        { <<: *deployer, content: "{{ batch | to_json }}", content_format: json, state: present }
    - community.general.nomad_job: { <<: *deployer, name: web, state: absent }
      register: stopped
    - community.general.nomad_job: { <<: *deployer, name: web, force_start: true, state: present }
      register: started
    - community.general.nomad_job_info: { <<: *deployer, name: web }
      register: info

    - community.general.nomad_token: { <<: *root, name: deployer, state: absent }
      register: deleted
    - ansible.builtin.assert:
        that:
          - created.result.expiration_ttl == "" and created.result.policies == ["none"]
          - updated.result.accessor_id == created.result.accessor_id and updated.result.policies == ["deploy"]
          - first is changed and again is not changed and stopped is changed and started is changed
          - info.result | map(attribute="Version") | list == [2]
          - deleted is changed
    - ansible.builtin.debug: { msg: "management token {{ bootstrap.result.secret_id }}" }
