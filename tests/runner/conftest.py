import pytest

from support.shop import Shop


@pytest.fixture
def shop(api, project):
    shop = Shop(api)
    project.configure(shop.job)
    return shop
