import pytest

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.rabbitmq.endpoints import endpoints
from mqops.brokers.rabbitmq.spec import SPEC
from mqops.support.errors import UsageError

(CA_FILE,) = [setting.key for setting in SPEC.settings if setting.flag == "--ca-cert"]


def test_a_certificate_file_is_never_ignored_in_favor_of_plain_text():
    settings = {"rabbitmqHost": "mq.example.com", CA_FILE: "ca.pem"}
    with pytest.raises(UsageError, match="plain text"):
        endpoints(ConnectionSettings(settings, 60))
    assert endpoints(ConnectionSettings(settings | {"rabbitmqTls": True}, 60)).amqp_tls
